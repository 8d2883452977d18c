{{- if .Values.createSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: towline-join
  namespace: {{ quote .Release.Namespace }}
stringData:
  token: {{ required "token is required; make one with `towline create token`" .Values.token | trim | quote }}
  {{- with .Values.proxy.url }}
  proxy: {{ trim . | quote }}
  {{- end }}
  {{- with .Values.proxy.ca }}
  proxy-ca.crt: {{ quote . }}
  {{- end }}
{{- end }}
