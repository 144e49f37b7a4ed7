{{- include "multiroute.defaults" . }}
{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels:
    {{- include "multiroute.labels" . | nindent 4 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
