{{- define "multiroute.name" -}}
{{ ternary "multiroute" .Values.nameOverride .Values.routesOnly }}
{{- end }}

{{- define "multiroute.serviceAccount" -}}
{{ ternary "multiroute" .Values.serviceAccountName .Values.routesOnly }}
{{- end }}

{{- define "multiroute.kind" -}}
{{ ternary "Deployment" "DaemonSet" .Values.routesOnly }}
{{- end }}

{{- define "multiroute.clusterRole" -}}
{{ ternary "multiroute" .Values.clusterRoleName .Values.routesOnly }}
{{- end }}

{{- define "multiroute.selector" -}}
k8s-app: {{ include "multiroute.name" . }}
{{- end }}

{{/* The labels of one of the controller's objects. */}}
{{- define "multiroute.labels" -}}
{{ include "multiroute.labelsWith" (list .) }}
{{- end }}

{{/* The same with further labels, of which the later ones win: (list . labels...). */}}
{{- define "multiroute.labelsWith" -}}
{{- $root := first . }}
{{- $labels := dict }}
{{- range concat (list $root.Values.commonLabels (dict "k8s-app" (include "multiroute.name" $root))) (rest .) }}
  {{- range $key, $value := . }}{{ $_ := set $labels $key (toString $value) }}{{ end }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{- define "multiroute.subjects" -}}
- kind: ServiceAccount
  name: {{ include "multiroute.serviceAccount" . }}
  namespace: {{ .Values.namespace }}
{{- end }}

{{- define "multiroute.image" -}}
{{- $image := .Values.image }}
{{- $tag := $image.tag | default (ternary .Chart.AppVersion "" (empty $image.digest)) }}
{{- if not (and $image.repository (or $tag $image.digest)) }}
  {{- fail "this chart names no published image: build one with 'make image', and set image.repository, and image.tag or image.digest" }}
{{- end }}
{{- $image.repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* A warning if the image is upstream's or a mirror of it, as happens when upstream's values are copied. Otherwise empty. */}}
{{- define "multiroute.upstreamImageWarning" -}}
{{- if hasSuffix "provider-aws/cloud-controller-manager" (toString .Values.image.repository) -}}
image.repository is upstream's image, not Multiroute. It routes one table only and ignores [Routes], DryRun included. Set image.repository and image.tag to Multiroute's.
{{- end }}
{{- end }}

{{/* The Nodes that the controller runs on, as YAML. Empty for any. */}}
{{- define "multiroute.nodeSelector" -}}
{{- with omit (.Values.nodeSelector | default dict) (ternary "node-role.kubernetes.io/control-plane" "" .Values.routesOnly) }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* Tolerations for the taints of a Node that has no network yet. */}}
{{- define "multiroute.networkTolerations" -}}
- {key: {{ include "multiroute.setting" (list . "startupTaint") | default "readiness.k8s.io/pod-routes" | quote }}, operator: Exists}
- {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
- {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
- {key: node.kubernetes.io/network-unavailable, operator: Exists}
- {key: node.cilium.io/agent-not-ready, operator: Exists}
- {key: ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready, operator: Exists}
{{- end }}
