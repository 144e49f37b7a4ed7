{{- if .Values.cloudConfig }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
data:
  cloud.conf: {{ quote .Values.cloudConfig }}
{{- end }}
