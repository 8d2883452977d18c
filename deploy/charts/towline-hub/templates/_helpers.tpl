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

{{/* The Gateway's host name under a key, grpcHost or httpsHost. */}}
{{- define "hub.gatewayHost" -}}
{{- $key := index . 1 }}
{{- $host := get (index . 0).Values.gateway $key | required (printf "gateway.%s is required for a Gateway" $key) }}
{{- if regexMatch "^[0-9.]+$" $host }}
{{- fail (printf "gateway.%s must be a host name, since a Gateway cannot route TLS by IP address" $key) }}
{{- end }}
{{- $host }}
{{- end }}

{{/* Here and elsewhere, parentheses allow for a value that `helm upgrade --reuse-values` leaves out. */}}
{{- define "hub.grpcAddress" -}}
{{- if (.Values.gateway).enabled -}}
{{ include "hub.gatewayHost" (list . "grpcHost") }}:{{ .Values.gateway.port | default 443 }}
{{- else -}}
{{ include "hub.host" . }}:{{ .Values.service.grpcPort }}
{{- end -}}
{{- end }}

{{/* Where agents and the towline command dial. */}}
{{- define "hub.address" -}}
{{- if and .Values.ingress.enabled (not .Values.advertise) -}}
wss://{{ include "hub.ingressHost" . }}
{{- else -}}
{{ include "hub.grpcAddress" . }}
{{- end -}}
{{- end }}

{{- define "hub.httpsAddress" -}}
{{- if .Values.ingress.enabled -}}
{{ include "hub.ingressHost" . }}:443
{{- else if (.Values.gateway).enabled -}}
{{ include "hub.gatewayHost" (list . "httpsHost") }}:{{ .Values.gateway.port | default 443 }}
{{- else -}}
{{ include "hub.host" . }}:{{ .Values.service.httpsPort }}
{{- end -}}
{{- end }}

{{/* The ID that the pod asks for, or nothing if the cluster assigns one. */}}
{{- define "hub.user" -}}
{{- $given := .Values.runAsUser | default "auto" }}
{{- if not (kindIs "string" $given) }}
{{- int64 $given }}
{{- else if and (eq $given "auto") (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- 65532 }}
{{- end }}
{{- end }}
