{{/* The values under "routes". Each is a key of [Routes], with its first letter in lower case. */}}
{{- define "multiroute.routesKeys" -}}
tableID tableTag followNodeSubnets excludeTableID removalDelay routeQuota dryRun podCIDRSource holdNodes startupTaint clusterAlias
{{- end }}

{{/* The text of the cloud config: cloudConfig, then the values under "routes" as a [Routes] section. */}}
{{- define "multiroute.cloudConfig" -}}
{{- $lines := list }}
{{- range $key, $values := .Values.routes }}
  {{- range ternary $values (list $values) (kindIs "slice" $values) }}
    {{- if kindIs "string" . }}
      {{- /* In quotes, a tag may contain the characters that would start a comment. */}}
      {{- $lines = append $lines (printf `%s = "%s"` (title $key) (replace `\` `\\` . | replace `"` `\"`)) }}
    {{- else }}
      {{- $lines = append $lines (printf "%s = %s" (title $key) (toJson .)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $text := .Values.cloudConfig | default "" }}
{{- if $lines }}
  {{- with $text }}{{ regexReplaceAll `\r\n?` . "\n" }}{{ "\n\n" }}{{ end }}
  {{- printf "[Routes]\n%s\n" (join "\n" $lines) }}
{{- else }}
  {{- $text }}
{{- end }}
{{- end }}

{{/* The keys in the [Routes] sections of a cloud config's text, in lower case, each with the first word of its last value. JSON. */}}
{{- define "multiroute.routesIn" -}}
{{- $found := dict }}
{{- $inRoutes := false }}
{{- $assignment := `^\s*(\w+)\s*(?:=[\s"']*([^\s"';#]*))?.*` }}
{{- range regexSplit `[\r\n]` (trimPrefix "\ufeff" .) -1 }}
  {{- if hasPrefix "[" (trim .) }}
    {{- $inRoutes = regexMatch `(?i)^\s*\[\s*routes\s*\]` . }}
  {{- else if and $inRoutes (regexMatch $assignment .) }}
    {{- $_ := set $found (regexReplaceAll $assignment . "${1}" | lower) (regexReplaceAll $assignment . "${2}") }}
  {{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The value of a key of [Routes], whichever way it was set: (list . "key"). */}}
{{- define "multiroute.setting" -}}
{{ get (include "multiroute.cloudConfig" (index . 0) | include "multiroute.routesIn" | fromJson) (lower (index . 1)) }}
{{- end }}
