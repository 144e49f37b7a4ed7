{{- include "multiroute.defaults" . }}
{{- if .Values.podMonitor.enabled }}
{{- $name := printf "%s-metrics" (include "multiroute.name" .) -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "multiroute.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      interval: {{ .Values.podMonitor.interval }}
      # The certificate is self-signed at each start.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: {{ $name }}, key: token}
---
# A PodMonitor cannot use Prometheus's own token, so it gets one that reads /metrics and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
  namespace: {{ .Values.namespace }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
  namespace: {{ .Values.namespace }}
  annotations:
    kubernetes.io/service-account.name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Values.namespace }}}
{{- end }}
