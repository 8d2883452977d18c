{{- if .Values.ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ include "hub.ingressHost" . | quote }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ include "hub.ingressHost" . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ quote .Release.Name }}, port: {name: https}}
{{- end }}
