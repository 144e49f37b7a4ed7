{{- include "multiroute.defaults" . }}
{{- if .Values.doctor.enabled }}
{{- $labels := include "multiroute.labelsWith" (list . (dict "k8s-app" "multiroute-doctor")) }}
{{- /* A ConfigMap may contain anything, so the job can read only Cilium's, the cloud configs, and those in which installers keep the cluster CIDR. */}}
{{- $configMaps := list "multiroute" "aws-cloud-controller-manager" .Values.nameOverride "kubeadm-config" "kube-proxy" }}
{{- range .Values.extraVolumes }}
  {{- with .configMap }}{{ $configMaps = append $configMaps .name }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: multiroute-doctor
  namespace: {{ .Values.namespace }}
  labels: {{- $labels | nindent 4 }}
  {{- with .Values.doctor.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multiroute-doctor
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ uniq $configMaps | toJson }}, verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cilium-config], verbs: [get, list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  - {apiGroups: [cilium.io], resources: [ciliumnodes], verbs: [list]}
  - apiGroups: [crd.projectcalico.org, projectcalico.org]
    resources: [blockaffinities, ipamblocks, ippools, ipamconfigs, ipamconfigurations, felixconfigurations]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: multiroute-doctor
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: multiroute-doctor}
subjects:
  - {kind: ServiceAccount, name: multiroute-doctor, namespace: {{ .Values.namespace }}}
{{- end }}
