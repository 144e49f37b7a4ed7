{{- include "multiroute.defaults" . }}
{{- if .Values.rbac.listPods }}
{{- $name := printf "%s:list-pods" (include "multiroute.clusterRole" .) -}}
# Before the controller removes a working route, it asks whether a pod still uses it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects: {{- include "multiroute.subjects" . | nindent 2 }}
{{- end }}
