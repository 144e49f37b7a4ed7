{{- define "multiroute.name" -}}
{{ ternary "multiroute" .Values.nameOverride .Values.routesOnly }}
{{- end }}

{{- define "multiroute.serviceAccount" -}}
{{ ternary "multiroute" .Values.serviceAccountName .Values.routesOnly }}
{{- end }}

{{- define "multiroute.labels" -}}
k8s-app: {{ include "multiroute.name" . }}
{{- end }}

{{- define "multiroute.subjects" -}}
- kind: ServiceAccount
  name: {{ include "multiroute.serviceAccount" . }}
  namespace: {{ .Values.namespace }}
{{- end }}

{{/* The value that args gives a flag: (list . "flag"). It is "true" for a bare flag, and empty for none. */}}
{{- define "multiroute.flag" -}}
{{- $flag := printf "--%s" (index . 1) }}
{{- $value := "" }}
{{- $previous := "" }}
{{- range toStrings (index . 0).Values.args }}
  {{- if hasPrefix (printf "%s=" $flag) . }}{{ $value = trimPrefix (printf "%s=" $flag) . }}
  {{- else if eq $flag . }}{{ $value = "true" }}
  {{- else if and (eq $flag $previous) (not (hasPrefix "-" .)) }}{{ $value = . }}
  {{- end }}
  {{- $previous = . }}
{{- end }}
{{- $value }}
{{- end }}

{{- define "multiroute.port" -}}
{{ include "multiroute.flag" (list . "secure-port") | default .Values.securePort | default (ternary 10268 10258 .Values.routesOnly) }}
{{- end }}

{{- define "multiroute.args" -}}
{{- $controllers := include "multiroute.flag" (list . "controllers") }}
{{- $routesOff := eq "false" (include "multiroute.flag" (list . "configure-cloud-routes")) }}
{{- if and .Values.routesOnly (or $controllers $routesOff) }}
  {{- fail "routesOnly chooses the controllers: remove --controllers and --configure-cloud-routes from args" }}
{{- end }}
{{- if not (or .Values.clusterCIDR (include "multiroute.flag" (list . "cluster-cidr")) $routesOff $controllers) }}
  {{- fail "set clusterCIDR to the cluster's pod range, or add --configure-cloud-routes=false to args" }}
{{- end }}
{{- if and .Values.cloudConfig (include "multiroute.flag" (list . "cloud-config")) }}
  {{- fail "cloudConfig would replace the file that --cloud-config in args names: use one of them" }}
{{- end }}
{{- $args := concat (list "--leader-elect=true" (printf "--secure-port=%s" (include "multiroute.port" .))) (toStrings .Values.args) }}
{{- with .Values.clusterCIDR }}{{ $args = append $args (printf "--cluster-cidr=%s" .) }}{{ end }}
{{- if .Values.cloudConfig }}{{ $args = append $args "--cloud-config=/etc/multiroute/cloud.conf" }}{{ end }}
{{- if .Values.routesOnly }}
  {{- $args = concat $args (list "--controllers=route" "--webhook-secure-port=0" "--leader-elect-resource-name=multiroute" "--leader-elect-resource-namespace=kube-system") }}
{{- end }}
{{- toYaml $args }}
{{- end }}
