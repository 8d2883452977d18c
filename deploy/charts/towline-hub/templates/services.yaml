{{- $nodePorts := eq .Values.service.type "NodePort" }}
{{- if and $nodePorts (eq (int .Values.service.grpcPort) 7443) }}
{{- fail "with service.type NodePort, choose service.grpcPort and service.httpsPort from the nodes' range, as in 30443 and 30444" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "hub.labels" . | nindent 4 }}
  ports:
    # A mesh must not end the TLS of the first, in which agents prove their keys.
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc, appProtocol: tls{{ if $nodePorts }}, nodePort: {{ .Values.service.grpcPort }}{{ end }}}
    - {name: https, port: {{ .Values.service.httpsPort }}, targetPort: https, appProtocol: https{{ if $nodePorts }}, nodePort: {{ .Values.service.httpsPort }}{{ end }}}
---
# Metrics need no login, so they have a Service that stays inside the cluster.
apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" (list . "-ops") | nindent 2 }}
    app.kubernetes.io/component: ops
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "hub.labels" . | nindent 4 }}
  ports:
    - {name: ops, port: 7445, targetPort: ops}
