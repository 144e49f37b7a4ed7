{{- include "multiroute.defaults" . }}
{{- if .Values.alerts.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
  {{- $names = append $names .alert }}
  {{- if not (get $.Values.alerts.disabled .alert) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- range keys .Values.alerts.disabled }}
  {{- if not (has . $names) }}{{ fail (printf "alerts.disabled.%s names no alert: the alerts are %s" . (join ", " $names)) }}{{ end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labelsWith" (list . .Values.alerts.labels) | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
