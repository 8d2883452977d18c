{{- $postgres := .Values.postgres.secret }}
{{- if and (not $postgres) (gt (int .Values.replicas) 1) }}
{{- fail "more than one replica needs PostgreSQL; set postgres.secret" }}
{{- end }}
{{- if and (not $postgres) (or .Values.postgres.ca .Values.postgres.sslmode) }}
{{- fail "postgres.ca and postgres.sslmode are for PostgreSQL; set postgres.secret" }}
{{- end }}
{{- if and .Values.postgres.ca (has .Values.postgres.sslmode (list "disable" "allow" "prefer")) }}
{{- fail (printf "postgres.sslmode %s checks no certificate, so postgres.ca would do nothing; use verify-full" .Values.postgres.sslmode) }}
{{- end }}
{{- $oidc := .Values.oidc | default dict }}
{{- if and (or $oidc.issuer $oidc.clientID $oidc.secret) (not (and $oidc.issuer $oidc.clientID)) }}
{{- fail "company sign-in needs both oidc.issuer and oidc.clientID" }}
{{- end }}
{{- $notifications := .Values.notifications | default dict }}
{{- if and $notifications.proxy $notifications.proxySecret }}
{{- fail "set notifications.proxy or notifications.proxySecret, not both" }}
{{- end }}
apiVersion: apps/v1
kind: {{ if $postgres }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $postgres }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  serviceName: {{ print .Release.Name "-ops" | quote }}
  # Otherwise a pod that is not ready would never be replaced by one with mended settings.
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels:
      {{- include "hub.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hub.labels" . | nindent 8 }}
      {{- if or .Values.https.ca .Values.postgres.ca $oidc.ca $notifications.ca }}
      annotations:
        {{- with .Values.https.ca }}
        towline.io/https-ca: {{ sha256sum . | quote }}
        {{- end }}
        {{- with .Values.postgres.ca }}
        towline.io/postgres-ca: {{ sha256sum . | quote }}
        {{- end }}
        {{- with $oidc.ca }}
        towline.io/oidc-ca: {{ sha256sum . | quote }}
        {{- end }}
        {{- with $notifications.ca }}
        towline.io/notifier-ca: {{ sha256sum . | quote }}
        {{- end }}
      {{- end }}
    spec:
      # The hub needs nothing of Kubernetes.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # It hands its agents over for up to 15 s, and then drains.
      terminationGracePeriodSeconds: 40
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hub.labels" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        {{- with include "hub.user" . }}
        runAsUser: {{ . }}
        runAsGroup: {{ . }}
        fsGroup: {{ . }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hub
          image: {{ required "image is required; docs/install.md shows how to push one" .Values.image | quote }}
          args:
            - serve
            - {{ print "--grpc-advertise=" (include "hub.grpcAddress" .) | quote }}
            - {{ print "--https-advertise=" (include "hub.httpsAddress" .) | quote }}
            - {{ print "--agent-hub=" (include "hub.address" .) | quote }}
            - "--peer-advertise=[$(POD_IP)]:7443"
            - "--ops-listen=:7445"
            {{- with .Values.agentImage }}
            - {{ print "--agent-image=" . | quote }}
            {{- end }}
            {{- if .Values.https.secret }}
            - --tls-cert=/etc/towline/tls/tls.crt
            - --tls-key=/etc/towline/tls/tls.key
            {{- end }}
            {{- if .Values.https.ca }}
            - --https-ca=/etc/towline/ca/ca.crt
            {{- else if .Values.ingress.enabled }}
            - --https-ca=system
            {{- end }}
            {{- range .Values.https.trustedProxies }}
            - {{ print "--trusted-proxy=" . | quote }}
            {{- end }}
            {{- range (.Values.proxyProtocol).from }}
            {{- if not (regexMatch "^([0-9]{1,3}([.][0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f:.]+)(/[0-9]{1,3})?$" .) }}
            {{- fail (printf "proxyProtocol.from: %q is not an IP address or a range such as 10.0.0.0/8" .) }}
            {{- end }}
            - {{ print "--proxy-protocol-from=" . | quote }}
            {{- end }}
            {{- if (.Values.audit).stdout }}
            - --audit-log=-
            {{- end }}
            {{- with (.Values.audit).retention }}
            - {{ print "--audit-retention=" . | quote }}
            {{- end }}
            {{- with (.Values.audit).keepRecords }}
            - {{ print "--keep-audit-records=" (int64 .) | quote }}
            {{- end }}
            {{- with (.Values.events).retention }}
            - {{ print "--event-retention=" . | quote }}
            {{- end }}
            {{- $flags := dict "issuer" $oidc.issuer "client-id" $oidc.clientID "groups-claim" $oidc.groupsClaim "name-claim" $oidc.nameClaim }}
            {{- range $flag, $value := merge $flags (dict "renew-interval" $oidc.renewInterval "max-session" $oidc.maxSession) }}
            {{- if $value }}
            - {{ printf "--oidc-%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range $oidc.scopes }}
            - {{ print "--oidc-scopes=" . | quote }}
            {{- end }}
            {{- range $name, $value := $oidc.authParams }}
            - {{ printf "--oidc-auth-param=%s=%s" $name $value | quote }}
            {{- end }}
            {{- if $oidc.secret }}
            - --oidc-client-secret-file=/etc/towline/oidc/client-secret
            {{- end }}
            {{- if $oidc.ca }}
            - --oidc-ca=/etc/towline/oidc-ca/ca.crt
            {{- end }}
            {{- if $notifications.ca }}
            - --notifier-ca=/etc/towline/notifier-ca/ca.crt
            {{- end }}
            {{- with $notifications.proxy }}
            - {{ print "--notifier-proxy=" . | quote }}
            {{- end }}
            {{- with $notifications.noProxy }}
            - {{ print "--notifier-no-proxy=" (join "," .) | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # These are not flags, so that `towline-hub admin-config` and `backup` find them in an exec.
          env:
            - name: TOWLINE_DATA_DIR
              value: /var/lib/towline
            - name: TOWLINE_ADDRESS
              value: {{ include "hub.address" . | quote }}
            {{- if .Values.https.ca }}
            - name: TOWLINE_PROXY_CA
              value: /etc/towline/ca/ca.crt
            {{- end }}
            {{- if $postgres }}
            - name: TOWLINE_DATABASE_FILE
              value: /etc/towline/postgres/url
            - name: TOWLINE_KEY_FILE
              value: /etc/towline/postgres/hub.key
            {{- end }}
            {{- if .Values.postgres.ca }}
            - name: TOWLINE_DATABASE_CA
              value: /etc/towline/postgres-ca/ca.crt
            {{- end }}
            {{- with .Values.postgres.sslmode }}
            - name: TOWLINE_DATABASE_SSLMODE
              value: {{ quote . }}
            {{- end }}
            {{- with $notifications.proxySecret }}
            - name: TOWLINE_NOTIFIER_PROXY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: https, containerPort: 7444}
            - {name: ops, containerPort: 7445}
          # A migration has ten minutes.
          startupProbe:
            httpGet: {path: /healthz, port: ops}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: ops}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/towline}
            - {name: tmp, mountPath: /tmp}
            {{- if $postgres }}
            - {name: postgres, mountPath: /etc/towline/postgres, readOnly: true}
            {{- end }}
            {{- if .Values.postgres.ca }}
            - {name: postgres-ca, mountPath: /etc/towline/postgres-ca, readOnly: true}
            {{- end }}
            {{- if .Values.https.secret }}
            - {name: tls, mountPath: /etc/towline/tls, readOnly: true}
            {{- end }}
            {{- if .Values.https.ca }}
            - {name: ca, mountPath: /etc/towline/ca, readOnly: true}
            {{- end }}
            {{- if $oidc.secret }}
            - {name: oidc, mountPath: /etc/towline/oidc, readOnly: true}
            {{- end }}
            {{- if $oidc.ca }}
            - {name: oidc-ca, mountPath: /etc/towline/oidc-ca, readOnly: true}
            {{- end }}
            {{- if $notifications.ca }}
            - {name: notifier-ca, mountPath: /etc/towline/notifier-ca, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $postgres }}
        - {name: data, emptyDir: {}}
        - name: postgres
          secret:
            secretName: {{ quote $postgres }}
            # Without its key a replica must not start, or it would make one of its own.
            items: [{key: url, path: url}, {key: hub.key, path: hub.key}]
        {{- else if .Values.persistence.existingClaim }}
        - {name: data, persistentVolumeClaim: {claimName: {{ quote .Values.persistence.existingClaim }}}}
        {{- end }}
        {{- if .Values.postgres.ca }}
        - {name: postgres-ca, configMap: {name: {{ print .Release.Name "-postgres-ca" | quote }}}}
        {{- end }}
        {{- with .Values.https.secret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if .Values.https.ca }}
        - {name: ca, configMap: {name: {{ print .Release.Name "-https-ca" | quote }}}}
        {{- end }}
        {{- with $oidc.secret }}
        - {name: oidc, secret: {secretName: {{ quote . }}, items: [{key: client-secret, path: client-secret}]}}
        {{- end }}
        {{- if $oidc.ca }}
        - {name: oidc-ca, configMap: {name: {{ print .Release.Name "-oidc-ca" | quote }}}}
        {{- end }}
        {{- if $notifications.ca }}
        - {name: notifier-ca, configMap: {name: {{ print .Release.Name "-notifier-ca" | quote }}}}
        {{- end }}
  {{- if not (or $postgres .Values.persistence.existingClaim) }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
{{- with .Values.https.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hub.metadata" (list $ "-https-ca") | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
{{- with .Values.postgres.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hub.metadata" (list $ "-postgres-ca") | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
{{- with $oidc.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hub.metadata" (list $ "-oidc-ca") | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
{{- with $notifications.ca }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "hub.metadata" (list $ "-notifier-ca") | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
