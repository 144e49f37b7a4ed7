{{- include "multiroute.defaults" . }}
{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "multiroute.name" . }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Values.namespace }}
  labels: {{- include "multiroute.labelsWith" (list . .Values.dashboard.labels) | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  multiroute.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
