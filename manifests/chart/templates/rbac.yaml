{{- include "multiroute.defaults" . }}
{{- $clusterRole := include "multiroute.clusterRole" . }}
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
