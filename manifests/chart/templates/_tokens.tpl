{{/*
The accounts in kube-system whose tokens the controller asks for, as a JSON list. It asks
for none without --use-service-account-credentials. A value such as $(VARIABLE) is known
only when the pod starts, so whatever is not plainly false counts as true.
*/}}
{{- define "multiroute.tokenAccounts" -}}
{{- $accounts := list }}
{{- if not (has (include "multiroute.flag" (list . "use-service-account-credentials") | lower) (list "" "false" "f" "0")) }}
  {{- $accounts = list "route-controller" }}
  {{- if or .Values.removeStartupTaint (not .Values.routesOnly) }}{{ $accounts = append $accounts "node-controller" }}{{ end }}
  {{- if not .Values.routesOnly }}
    {{- $accounts = concat $accounts (list "service-controller" "aws-cloud-provider") }}
    {{- /* The tagging controller runs only if --controllers names it. */}}
    {{- if has "tagging" (include "multiroute.controllers" . | splitList ",") }}{{ $accounts = append $accounts "tagging-controller" }}{{ end }}
  {{- end }}
{{- end }}
{{- concat $accounts (.Values.extraTokenAccounts | default list) | uniq | toJson }}
{{- end }}

{{/* A warning if clusterRoleRules grants every account's token, as upstream's values do. Otherwise empty. */}}
{{- define "multiroute.everyTokenWarning" -}}
{{- $grants := false }}
{{- range .Values.clusterRoleRules }}
  {{- if and (has "serviceaccounts/token" (.resources | default list)) (not .resourceNames) }}{{ $grants = true }}{{ end }}
{{- end }}
{{- if and $grants (not .Values.routesOnly) -}}
clusterRoleRules lets the controller make a token for any service account, which amounts to cluster-admin. Remove that rule: the chart grants the tokens that are needed. If --reuse-values has kept it, upgrade once with --reset-then-reuse-values.
{{- end }}
{{- end }}
