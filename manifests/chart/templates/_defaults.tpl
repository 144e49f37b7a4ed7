{{/*
Fills in the values that are missing. Every template calls it first.

"helm upgrade --reuse-values" puts the installed chart's defaults in place of
values.yaml, so any value that upstream's chart or an older one of ours lacks can be
missing. A value needs an entry here unless missing and empty mean the same.
*/}}
{{- define "multiroute.defaults" -}}
{{- $defaults := dict
  "alerts" (dict "disabled" (dict))
  "dashboard" (dict "labels" (dict "grafana_dashboard" "1"))
  "dnsPolicy" "Default"
  "doctor" (dict
    "args" (list "--strict")
    "resources" (dict "requests" (dict "cpu" "50m" "memory" "64Mi"))
    "schedule" "*/15 * * * *"
    "serviceAccount" (dict)
  )
  "hostNetworking" true
  "podDisruptionBudget" (dict "enabled" true "maxUnavailable" 1)
  "podMonitor" (dict "interval" "30s")
  "rbac" (dict "listPods" true)
  "replicas" 2
  "routes" (dict)
  "routesOnly" false
  "serviceAccount" (dict)
}}
{{- include "multiroute.dropNulls" .Values }}
{{- include "multiroute.fill" (list .Values $defaults) }}
{{- if not (hasKey .Values "paused") }}{{ $_ := set .Values "paused" (eq (include "multiroute.wasPaused" .) "true") }}{{ end }}
{{- end }}

{{/*
"true" if the installed workload is paused. A plain "helm upgrade" forgets the values of the
last one, and a routine deployment must not undo an emergency stop.
*/}}
{{- define "multiroute.wasPaused" -}}
{{ lookup "apps/v1" (include "multiroute.kind" .) .Values.namespace (include "multiroute.name" .) | dig "metadata" "annotations" "multiroute/paused" "" }}
{{- end }}

{{/* A null means "no value", but Helm removes it only where it cancels a default. */}}
{{- define "multiroute.dropNulls" -}}
{{- range $key, $value := . }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := unset $ $key }}
  {{- else if kindIs "map" $value }}
    {{- include "multiroute.dropNulls" $value }}
  {{- end }}
{{- end }}
{{- end }}

{{/* (list values defaults). Helm's own merge would overwrite false and 0 too. */}}
{{- define "multiroute.fill" -}}
{{- $values := index . 0 }}
{{- range $key, $default := index . 1 }}
  {{- if not (hasKey $values $key) }}
    {{- $_ := set $values $key $default }}
  {{- else if kindIs "map" $default }}
    {{- include "multiroute.fill" (list (index $values $key) $default) }}
  {{- end }}
{{- end }}
{{- end }}
