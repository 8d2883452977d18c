{{- if (.Values.gateway).enabled }}
{{- if or .Values.ingress.enabled .Values.advertise }}
{{- fail "with gateway.enabled the hub is at gateway.grpcHost and gateway.httpsHost; leave out advertise and ingress.enabled" }}
{{- end }}
{{- if not .Values.gateway.parentRefs }}
{{- fail "gateway.parentRefs is required: the Gateway, as in [{name: edge, namespace: gateways}]" }}
{{- end }}
{{- if eq (include "hub.gatewayHost" (list . "grpcHost")) (include "hub.gatewayHost" (list . "httpsHost")) }}
{{- fail "gateway.grpcHost and gateway.httpsHost must differ, since the Gateway tells the hub's two ports apart by name" }}
{{- end }}
{{- /* The newest version that the cluster serves, or v1 if it cannot be asked. */}}
{{- $version := "v1" }}
{{- range list "v1alpha2" "v1alpha3" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "gateway.networking.k8s.io/%s/TLSRoute" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- range $port := list "grpc" "https" }}
---
apiVersion: gateway.networking.k8s.io/{{ $version }}
kind: TLSRoute
metadata:
  {{- include "hub.metadata" (list $ (print "-" $port)) | nindent 2 }}
spec:
  parentRefs: {{ toJson $.Values.gateway.parentRefs }}
  hostnames: [{{ include "hub.gatewayHost" (list $ (print $port "Host")) | quote }}]
  rules:
    - backendRefs:
        - {name: {{ quote $.Release.Name }}, port: {{ get $.Values.service (print $port "Port") }}}
{{- end }}
{{- end }}
