{{/* Refuses the mistakes that the schema cannot describe, or cannot name the remedy for. */}}
{{- define "multiroute.check" -}}
{{- include "multiroute.checkSpelling" . }}
{{- include "multiroute.checkRelease" . }}
{{- include "multiroute.checkConfig" . }}
{{- include "multiroute.checkArgs" . }}
{{- end }}

{{/*
Helm ignores a value that the chart does not know, so "dryRun=true" would start a
live controller. This refuses our own names when they are misspelt or misplaced.
Other unknown values pass, since wrappers and upstream's chart have their own.
*/}}
{{- define "multiroute.checkSpelling" -}}
{{- $routesKeys := splitList " " (include "multiroute.routesKeys" .) }}
{{- $rightNames := dict }}
{{- range $routesKeys }}{{ $_ := set $rightNames (lower .) (printf "routes.%s" .) }}{{ end }}
{{- range list
  "affinity" "alerts" "args" "cloudConfig" "clusterCIDR" "clusterRoleName" "clusterRoleRules" "dnsPolicy" "doctor" "env" "extraArgs"
  "extraTokenAccounts" "extraVolumeMounts" "extraVolumes" "hostNetworking" "image" "imagePullSecrets" "nameOverride" "namespace" "nodeSelector"
  "podAnnotations" "podDisruptionBudget" "podLabels" "podMonitor" "podSecurityContext" "priorityClassName" "removeStartupTaint"
  "rbac" "replicas" "resources" "roleBindingName" "roleName" "routes" "routesOnly" "securePort" "securityContext" "serviceAccount"
  "serviceAccountName" "tolerations"
}}{{ $_ := set $rightNames (lower .) . }}{{ end }}

{{- range $key, $value := .Values }}
  {{- $right := get $rightNames (regexReplaceAll "[-_]" (lower $key) "") }}
  {{- /* Ignoring a false or empty value does no harm, unless the default is true. */}}
  {{- $matters := or $value (and (kindIs "bool" $value) (has $right (list "routes.holdNodes" "hostNetworking"))) }}
  {{- if and $right (ne $right $key) $matters }}
    {{- fail (printf "%s is not a value of this chart, and would be ignored: set %s instead" $key $right) }}
  {{- end }}
{{- end }}
{{- range $key, $_ := .Values.routes }}
  {{- if not (has $key $routesKeys) }}
    {{- $right := get $rightNames (regexReplaceAll "[-_]" (lower $key) "") | default (printf "one of routes.{%s}" (join ", " $routesKeys)) }}
    {{- fail (printf "routes.%s is not a value of this chart: set %s instead" $key $right) }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
With routesOnly the chart has no DaemonSet, so an upgrade would delete the one that
this release has. A parent chart is not checked: its DaemonSet may be another subchart's.
*/}}
{{- define "multiroute.checkRelease" -}}
{{- if and .Values.routesOnly .Release.IsUpgrade .Chart.IsRoot }}
  {{- range (lookup "apps/v1" "DaemonSet" "" "").items }}
    {{- $owner := .metadata.annotations | default dict }}
    {{- if and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
      {{- fail (cat
        (printf "routesOnly=true would delete the cluster's cloud-controller-manager: the DaemonSet %s/%s belongs to this release, %s." .metadata.namespace .metadata.name $.Release.Name)
        "Keep this release, with --configure-cloud-routes=false in its args, and install routes-only under another release name:"
        "helm install multiroute CHART --set routesOnly=true ..."
        (printf "If another cloud-controller-manager has taken over, run 'helm uninstall %s' first." $.Release.Name)
      ) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "multiroute.checkConfig" -}}
{{- $inText := include "multiroute.routesIn" (.Values.cloudConfig | default "") | fromJson }}
{{- range $key, $_ := .Values.routes }}
  {{- if hasKey $inText (lower $key) }}
    {{- fail (printf "routes.%s is also set in the [Routes] section of cloudConfig: keep one of them" $key) }}
  {{- end }}
  {{- with include "multiroute.upstreamImageWarning" $ }}
    {{- fail (printf "routes.%s would have no effect: %s" $key .) }}
  {{- end }}
{{- end }}
{{- if and .Values.doctor.enabled (include "multiroute.upstreamImageWarning" .) }}
  {{- fail "doctor.enabled needs the plugin, which upstream's image lacks: set image.repository and image.tag to Multiroute's" }}
{{- end }}
{{- if and (include "multiroute.cloudConfig" .) (include "multiroute.flag" (list . "cloud-config")) }}
  {{- fail "cloudConfig and routes would replace the file that --cloud-config in args names: use one of them" }}
{{- end }}
{{- end }}

{{- define "multiroute.checkArgs" -}}
{{- $controllers := include "multiroute.flag" (list . "controllers") }}
{{- $routesOff := has (include "multiroute.flag" (list . "configure-cloud-routes") | lower) (list "false" "f" "0") }}
{{- if and .Values.routesOnly (or $controllers $routesOff) }}
  {{- fail "routesOnly chooses the controllers: remove --controllers and --configure-cloud-routes from args" }}
{{- end }}
{{- if not (or .Values.clusterCIDR (include "multiroute.flag" (list . "cluster-cidr")) (include "multiroute.setting" (list . "clusterCIDR")) $routesOff $controllers) }}
  {{- fail "set clusterCIDR to the cluster's pod range, or add --configure-cloud-routes=false to args" }}
{{- end }}
{{- end }}
