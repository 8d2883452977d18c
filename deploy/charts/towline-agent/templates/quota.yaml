{{- if hasPrefix "system-" (.Values.priorityClassName | default "") }}
# GKE admits a pod of this priority class only where a quota names the class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: towline-agent-priority
  namespace: {{ quote .Release.Namespace }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
