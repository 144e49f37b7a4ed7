{{- include "multiroute.defaults" . }}
{{- $budget := .Values.podDisruptionBudget }}
{{- if and .Values.routesOnly $budget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "multiroute.selector" . | nindent 6 }}
  {{- if hasKey $budget "minAvailable" }}
  minAvailable: {{ toJson $budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ toJson $budget.maxUnavailable }}
  {{- end }}
  # A pod that cannot start must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}
