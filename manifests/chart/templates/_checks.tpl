{{/* Refuses the mistakes that the schema cannot describe, or for which it cannot say what to do. */}}
{{- define "multiroute.check" -}}
{{- include "multiroute.checkSpelling" . }}
{{- include "multiroute.checkRelease" . }}
{{- include "multiroute.checkConfig" . }}
{{- include "multiroute.checkArgs" . }}
{{- include "multiroute.checkClusterCIDR" . }}
{{- end }}

{{/*
Helm ignores a value that the chart does not know, so "dryRun=true" would start a
live controller. This refuses our own names when they are misspelt or misplaced.
Other unknown values pass, since wrappers and upstream's chart have their own.
*/}}
{{- define "multiroute.checkSpelling" -}}
{{- $routesKeys := splitList " " (include "multiroute.routesKeys" .) }}
{{- $rightNames := dict "pause" "paused" "listpods" "rbac.listPods" }}
{{- range $routesKeys }}{{ $_ := set $rightNames (lower .) (printf "routes.%s" .) }}{{ end }}
{{- range list
  "affinity" "alerts" "args" "cloudConfig" "clusterCIDR" "clusterRoleName" "clusterRoleRules" "commonLabels" "dashboard" "dnsPolicy"
  "doctor" "env" "extraArgs" "extraTokenAccounts" "extraVolumeMounts" "extraVolumes" "hostNetworking" "image" "imagePullSecrets"
  "nameOverride" "namespace" "nodeSelector" "paused" "podAnnotations" "podDisruptionBudget" "podLabels" "podMonitor"
  "podSecurityContext" "priorityClassName" "rbac" "removeStartupTaint" "replicas" "resources" "roleBindingName" "roleName" "routes"
  "routesOnly" "securePort" "securityContext" "serviceAccount" "serviceAccountName" "tolerations" "updateStrategy"
}}{{ $_ := set $rightNames (lower .) . }}{{ end }}

{{- range $key, $value := .Values }}
  {{- $right := get $rightNames (regexReplaceAll "[-_]" (lower $key) "") }}
  {{- /* Ignoring a false or empty value does no harm, unless the default is true. */}}
  {{- $matters := or $value (and (kindIs "bool" $value) (has $right (list "routes.holdNodes" "hostNetworking" "rbac.listPods"))) }}
  {{- if and $right (ne $right $key) $matters }}
    {{- fail (printf "%s is not a value of this chart, and would be ignored: set %s instead" $key $right) }}
  {{- end }}
{{- end }}
{{- range $key, $_ := omit .Values.rbac "listPods" }}
  {{- if regexMatch `(?i)^list[-_]?pods$` $key }}{{ fail (printf "rbac.%s is not a value of this chart: set rbac.listPods instead" $key) }}{{ end }}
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
"helm template" cannot look the DaemonSet up, so for Argo CD an annotation protects it.
*/}}
{{- define "multiroute.checkRelease" -}}
{{- if and .Values.routesOnly .Release.IsUpgrade .Chart.IsRoot }}
  {{- range (lookup "apps/v1" "DaemonSet" "" "").items }}
    {{- $owner := .metadata.annotations | default dict }}
    {{- if and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
      {{- fail (cat
        (printf "routesOnly=true would delete the cluster's cloud-controller-manager: the DaemonSet %s/%s belongs to this release, %s." .metadata.namespace .metadata.name $.Release.Name)
        "Keep this release, with --configure-cloud-routes=false in its args, and install routes-only under another release name:"
        "helm install multiroute CHART -n kube-system --set routesOnly=true ..."
        (printf "If another cloud-controller-manager has taken over, run 'helm uninstall %s -n %s' first." $.Release.Name $.Release.Namespace)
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
{{- if and .Values.routesOnly (or (include "multiroute.controllers" .) (include "multiroute.routesOffWarning" .)) }}
  {{- fail "routesOnly chooses the controllers: remove --controllers and --configure-cloud-routes from args" }}
{{- end }}
{{- end }}

{{/* Without a usable cluster CIDR every pod exits, and the cluster is left with no cloud-controller-manager. */}}
{{- define "multiroute.checkClusterCIDR" -}}
{{- $routesOn := not (include "multiroute.routesOffWarning" .) }}
{{- $flag := include "multiroute.clusterCIDR" . | default (ternary (include "multiroute.flag" (list . "cluster-cidr")) "" $routesOn) }}
{{- $key := include "multiroute.setting" (list . "clusterCIDR") }}
{{- if and $flag $key }}
  {{- fail "the cluster CIDR is also set in the [Routes] section of cloudConfig: keep one of them" }}
{{- else if and $routesOn (not $flag) (not $key) }}
  {{- fail "set clusterCIDR to the cluster's pod range, or add --configure-cloud-routes=false to args" }}
{{- end }}

{{- /* Kubernetes allows leading zeros. */}}
{{- $ipv4 := replace "BYTE" `0*(25[0-5]|2[0-4]\d|1?\d?\d)` `^BYTE(\.BYTE){3}/0*([1-9]|[12]\d|3[0-2])$` }}
{{- $ipv6 := replace "HEX" `[[:xdigit:]]{1,4}` `^(HEX(:HEX){7}|(HEX(:HEX){0,6})?::(HEX(:HEX){0,6})?)/0*([1-9]\d?|1[01]\d|12[0-8])$` }}
{{- range regexSplit `[,\s]+` (default $key $flag) -1 | compact }}
  {{- /* The value of $(VARIABLE) is known only when the pod starts. */}}
  {{- if not (or (regexMatch $ipv4 .) (regexMatch $ipv6 .) (contains "$(" .)) }}
    {{- fail (printf "%q cannot be the clusterCIDR: give an IPv4 address with a length from 1 to 32, as in 100.96.0.0/11, or an IPv6 address with a length from 1 to 128" .) }}
  {{- end }}
{{- end }}
{{- end }}
