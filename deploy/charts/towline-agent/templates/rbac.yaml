{{- $base := ternary "towline-agent" (print "towline-agent:" .Release.Namespace) (eq .Release.Namespace "towline-system") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-agent
  namespace: {{ quote .Release.Namespace }}
---
# A distribution may hold any kind of object, RBAC included, so the agent needs every right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $base }}
  labels: {app.kubernetes.io/name: towline-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: towline-agent, namespace: {{ quote .Release.Namespace }}}
---
# Through the tunnel, the hub's viewers may read what "view" allows, and these.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print $base ".view-cluster" | quote }}
  labels: {app.kubernetes.io/name: towline-agent}
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
{{- range list
  (list "view" "viewers" "view")
  (list "view-cluster" "viewers" (print $base ".view-cluster"))
  (list "editors" "editors" "cluster-admin")
  (list "admins" "admins" "cluster-admin") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ print $base "." (index . 0) | quote }}
  labels: {app.kubernetes.io/name: towline-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ index . 2 | quote }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ print "towline:" (index . 1) | quote }}}
{{- end }}
