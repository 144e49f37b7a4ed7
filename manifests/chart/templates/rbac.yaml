{{- include "multiroute.defaults" . }}
{{- $clusterRole := ternary "multiroute" .Values.clusterRoleName .Values.routesOnly }}
{{- $source := include "multiroute.setting" (list . "podCIDRSource") | lower | default "auto" }}
{{- $role := ternary "extension-apiserver-authentication-reader" .Values.roleName .Values.routesOnly -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "multiroute.serviceAccount" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterRole }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
rules:
  {{- if .Values.routesOnly }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch{{ if .Values.removeStartupTaint }}, patch{{ end }}]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, update, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- else }}
  {{- with include "multiroute.everyTokenWarning" . }}
  # WARNING: {{ . }}
  {{- end }}
  {{- with .Values.clusterRoleRules }}{{ toYaml . | nindent 2 }}{{ end }}
  {{- end }}
  {{- if has $source (list "auto" "cilium") }}
  - {apiGroups: [cilium.io], resources: [ciliumnodes], verbs: [list, watch]}
  {{- end }}
  {{- if has $source (list "auto" "calico") }}
  - {apiGroups: [crd.projectcalico.org, projectcalico.org], resources: [blockaffinities, ipamblocks], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterRole }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterRole }}}
subjects: {{- include "multiroute.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ ternary "multiroute:apiserver-authentication-reader" .Values.roleBindingName .Values.routesOnly }}
  {{- /* The standard Role exists only in kube-system. */}}
  namespace: {{ ternary "kube-system" .Values.namespace (eq $role "extension-apiserver-authentication-reader") }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $role }}}
subjects: {{- include "multiroute.subjects" . | nindent 2 }}
{{- $tokenAccounts := include "multiroute.tokenAccounts" . | fromJsonArray }}
{{- if or .Values.routesOnly $tokenAccounts }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $clusterRole }}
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
  name: {{ $clusterRole }}
  namespace: kube-system
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $clusterRole }}}
subjects: {{- include "multiroute.subjects" . | nindent 2 }}
{{- end }}
