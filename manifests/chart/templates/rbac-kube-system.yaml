{{- include "multiroute.defaults" . }}
{{- /* The grants that concern kube-system: the lease of routes-only, and the controllers' own accounts. */}}
{{- $name := include "multiroute.clusterRole" . }}
{{- $tokenAccounts := include "multiroute.tokenAccounts" . | fromJsonArray }}
{{- if or .Values.routesOnly $tokenAccounts }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{- include "multiroute.labels" . | nindent 4 }}
rules:
  {{- if .Values.routesOnly }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [multiroute], verbs: [get, update]}
  {{- end }}
  {{- with $tokenAccounts }}
  {{- /* The controller creates an account that is missing, and RBAC cannot limit that by name. */}}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: {{ toJson . }}, verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects: {{- include "multiroute.subjects" . | nindent 2 }}
{{- end }}
{{- if has "tagging-controller" $tokenAccounts }}
{{- $name = printf "%s:tagging" $name }}
---
# The tagging controller labels each Node that it has tagged. Kubernetes has no built-in role for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: tagging-controller, namespace: kube-system}
{{- end }}
