{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The job is then towline-hub, which the alert rules go by.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "hub.labels" . | nindent 6 }}
      app.kubernetes.io/component: ops
  endpoints:
    - {port: ops, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
