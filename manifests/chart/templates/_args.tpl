{{/* The user's own arguments, as a JSON list. */}}
{{- define "multiroute.userArgs" -}}
{{ concat (.Values.args | default list) (.Values.extraArgs | default list) | toStrings | toJson }}
{{- end }}

{{/* Every value that the user gives a flag, as a JSON list: (list . "flag"). A bare flag has the value "true". */}}
{{- define "multiroute.flagValues" -}}
{{- $flag := printf "--%s" (index . 1) }}
{{- $values := list }}
{{- $previous := "" }}
{{- range include "multiroute.userArgs" (index . 0) | fromJsonArray }}
  {{- /* In a flag's name, the controller accepts "_" for "-". */}}
  {{- $spelled := replace "_" "-" . }}
  {{- if hasPrefix (printf "%s=" $flag) $spelled }}{{ $values = append $values (splitn "=" 2 .)._1 }}
  {{- else if eq $flag $spelled }}{{ $values = append $values "true" }}
  {{- else if and (eq $flag $previous) (not (hasPrefix "-" .)) }}{{ $values = append (initial $values) . }}
  {{- end }}
  {{- $previous = $spelled }}
{{- end }}
{{- toJson $values }}
{{- end }}

{{/* The last of those values, which is the one that counts: (list . "flag"). Empty if the flag is not given. */}}
{{- define "multiroute.flag" -}}
{{ include "multiroute.flagValues" . | fromJsonArray | last | default "" }}
{{- end }}

{{/* The entries of --controllers, separated by commas. Unlike other flags, it adds up if it is repeated. */}}
{{- define "multiroute.controllers" -}}
{{ include "multiroute.flagValues" (list . "controllers") | fromJsonArray | join "," }}
{{- end }}

{{/* A warning if the user's arguments turn the route controller off. Otherwise empty. */}}
{{- define "multiroute.routesOffWarning" -}}
{{- $controllers := include "multiroute.controllers" . }}
{{- /* The first entry that names the route controller decides. Without one, "*" turns it on. */}}
{{- $entry := regexFind `,-?(route|node-route-controller),` (printf ",%s," $controllers) }}
{{- if has (include "multiroute.flag" (list . "configure-cloud-routes") | lower) (list "false" "f" "0") -}}
Routes are off, because the arguments have --configure-cloud-routes=false. To turn them on, set clusterCIDR, and add --configure-cloud-routes=true to extraArgs.
{{- else if or (hasPrefix ",-" $entry) (and $controllers (not $entry) (not (contains "*" $controllers))) -}}
Routes are off, because --controllers={{ $controllers }} leaves out the route controller. To turn them on, set clusterCIDR, and list "route" first in that flag.
{{- end }}
{{- end }}

{{/* The ranges in the value clusterCIDR, separated by commas. */}}
{{- define "multiroute.clusterCIDR" -}}
{{ regexSplit `[,\s]+` (join "," .Values.clusterCIDR) -1 | compact | join "," }}
{{- end }}

{{- define "multiroute.port" -}}
{{ include "multiroute.flag" (list . "secure-port") | default .Values.securePort | default (ternary 10268 10258 .Values.routesOnly) }}
{{- end }}

{{- define "multiroute.args" -}}
{{- $args := list "--leader-elect=true" (printf "--secure-port=%s" (include "multiroute.port" .)) }}
{{- $args = concat $args (include "multiroute.userArgs" . | fromJsonArray) }}
{{- with include "multiroute.clusterCIDR" . }}{{ $args = append $args (printf "--cluster-cidr=%s" .) }}{{ end }}
{{- if include "multiroute.cloudConfig" . }}{{ $args = append $args "--cloud-config=/etc/multiroute/cloud.conf" }}{{ end }}
{{- if .Values.routesOnly }}
  {{- $args = concat $args (list "--controllers=route" "--webhook-secure-port=0" "--leader-elect-resource-name=multiroute" "--leader-elect-resource-namespace=kube-system") }}
{{- else if .Values.paused }}
  {{- $args = append $args "--configure-cloud-routes=false" }}
{{- end }}
{{- toYaml $args }}
{{- end }}
