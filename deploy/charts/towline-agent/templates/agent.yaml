apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" .Values.daemonSet }}
metadata:
  name: towline-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: towline-agent}
spec:
  # A pod is ready once it has reached the hub, and only then does the one before it go.
  {{- if .Values.daemonSet }}
  # With minReadySeconds, the controller can miss the moment to stop an old pod, and the update then stalls.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  {{- else }}
  minReadySeconds: 10
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: towline-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: towline-agent}
    spec:
      serviceAccountName: towline-agent
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- /* The word none is 0 here. */}}
        {{- with int64 .Values.runAsUser }}
        runAsUser: {{ . }}
        runAsGroup: {{ . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: {{ required "image is required; docs/install.md shows how to push one" .Values.image | quote }}
          args:
            {{- /* YAML reads a bare off as false, which must not leave the tunnel open. */}}
            {{- with toString .Values.tunnel | replace "false" "off" | replace "<nil>" "" }}
            - {{ print "--tunnel=" . | quote }}
            {{- end }}
            {{- range $name, $address := .Values.forwards }}
            - {{ print "--allow-forward=" $name "=" $address | quote }}
            {{- end }}
            - "--ops-listen=:7445"
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # How to reach the hub is here, where `towline-agent check` finds it too.
          env:
            - {name: TOWLINE_HUB, value: {{ join "," .Values.hubs | required "hubs is required: the hub's HOST:PORT, or wss://HOST[:PORT]" | quote }}}
            {{- with .Values.name }}
            - {name: TOWLINE_NAME, value: {{ quote . }}}
            {{- end }}
            - {name: TOWLINE_NAMESPACE, value: {{ quote .Release.Namespace }}}
            {{- if .Values.proxy.ca }}
            - {name: TOWLINE_PROXY_CA, value: /etc/towline/proxy-ca.crt}
            {{- end }}
            - {name: TOWLINE_REPLICA_ID, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: GOMEMLIMIT, value: {{ quote .Values.goMemLimit }}}
            {{- if .Values.proxy.url }}
            - {name: HTTPS_PROXY, valueFrom: {secretKeyRef: {name: towline-join, key: proxy}}}
            {{- end }}
            {{- with .Values.proxy.noProxy }}
            - {name: NO_PROXY, value: {{ quote . }}}
            {{- end }}
          ports:
            - {name: ops, containerPort: 7445}
          livenessProbe: {httpGet: {path: /healthz, port: ops}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: ops}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {{ toJson .Values.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      {{- if .Values.proxy.ca }}
          volumeMounts:
            - {name: proxy-ca, mountPath: /etc/towline, readOnly: true}
      volumes:
        - name: proxy-ca
          secret: {secretName: towline-join, items: [{key: proxy-ca.crt, path: proxy-ca.crt}]}
      {{- end }}
