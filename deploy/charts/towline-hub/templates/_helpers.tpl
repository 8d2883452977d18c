{{- define "hub.labels" -}}
app.kubernetes.io/name: towline-hub
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name, namespace and labels of an object, with a suffix for its name. */}}
{{- define "hub.metadata" -}}
name: {{ print (index . 0).Release.Name (index . 1) | quote }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels:
  {{- include "hub.labels" (index . 0) | nindent 2 }}
{{- end }}

{{- define "hub.ingressHost" -}}
{{ required "ingress.host is required for an Ingress" .Values.ingress.host }}
{{- end }}

{{/* The host of the Service, as it stands before a port. */}}
{{- define "hub.host" -}}
{{- if contains ":" .Values.advertise -}}
[{{ .Values.advertise }}]
{{- else if and .Values.ingress.enabled (not .Values.advertise) -}}
{{ include "hub.ingressHost" . }}
{{- else -}}
{{ required "advertise is required: the host name or IP address by which agents reach the hub" .Values.advertise }}
{{- end -}}
{{- end }}

{{/* Where agents and the towline command dial. */}}
{{- define "hub.address" -}}
{{- if and .Values.ingress.enabled (not .Values.advertise) -}}
wss://{{ include "hub.ingressHost" . }}
{{- else -}}
{{ include "hub.host" . }}:{{ .Values.service.grpcPort }}
{{- end -}}
{{- end }}

{{- define "hub.httpsAddress" -}}
{{- if .Values.ingress.enabled -}}
{{ include "hub.ingressHost" . }}:443
{{- else -}}
{{ include "hub.host" . }}:{{ .Values.service.httpsPort }}
{{- end -}}
{{- end }}
