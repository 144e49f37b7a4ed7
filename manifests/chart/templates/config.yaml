{{- include "multiroute.defaults" . }}
{{- with include "multiroute.cloudConfig" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "multiroute.name" $ }}
  namespace: {{ $.Values.namespace }}
  labels: {{- include "multiroute.labels" $ | nindent 4 }}
data:
  cloud.conf: {{ quote . }}
{{- end }}
