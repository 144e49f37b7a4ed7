{{/*
Fills in the values that are missing. Every template calls it first.

"helm upgrade --reuse-values" puts the installed chart's defaults in place of
values.yaml, so any value that upstream's chart or an older one of ours lacks can be
missing. A value needs an entry here unless missing and empty mean the same.
*/}}
{{- define "multiroute.defaults" -}}
{{- $defaults := dict
  "alerts" (dict)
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
