{{- include "multiroute.defaults" . }}
{{- include "multiroute.check" . }}
{{- $cloudConfig := include "multiroute.cloudConfig" . }}
{{- $port := int (include "multiroute.port" .) }}
{{- $podSecurity := deepCopy (.Values.podSecurityContext | default dict) }}
{{- $security := .Values.securityContext | default dict }}
{{- if not (or (hasKey $podSecurity "runAsUser") (hasKey $security "runAsUser")) }}
  {{- $podSecurity = merge $podSecurity (dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end }}
{{- if not $security.privileged }}
  {{- $security = merge (deepCopy $security) (dict "allowPrivilegeEscalation" false) }}
{{- end -}}
apiVersion: apps/v1
kind: {{ include "multiroute.kind" . }}
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
  annotations:
    multiroute/paused: {{ quote .Values.paused }}
    {{- if not .Values.routesOnly }}
    # Without this DaemonSet the cluster has no cloud-controller-manager, so Argo CD must ask first.
    argocd.argoproj.io/sync-options: Prune=confirm
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "multiroute.selector" . | nindent 6 }}
  {{- if .Values.routesOnly }}
  replicas: {{ ternary 0 .Values.replicas .Values.paused }}
  {{- /* The default has no surge, because a new pod cannot share a Node's port with the old one. */}}
  strategy: {{- .Values.updateStrategy | default (dict "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" 1)) | toYaml | nindent 4 }}
  {{- else if .Values.paused }}
  # All pods restart at once. One at a time, an old pod would go on writing routes.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}}
  {{- else if .Values.updateStrategy }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "multiroute.labelsWith" (list . (omit (.Values.podLabels | default dict) "k8s-app")) | nindent 8 }}
      {{- if or $cloudConfig .Values.podAnnotations }}
      annotations:
        {{- with $cloudConfig }}
        checksum/cloud-config: {{ sha256sum . }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "multiroute.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | default (ternary "system-cluster-critical" "system-node-critical" .Values.routesOnly) | quote }}
      hostNetwork: {{ .Values.hostNetworking }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      securityContext: {{- toYaml $podSecurity | nindent 8 }}
      {{- with include "multiroute.nodeSelector" . }}
      nodeSelector: {{- . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- include "multiroute.networkTolerations" . | nindent 8 }}
        {{- with .Values.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if .Values.routesOnly }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "multiroute.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: aws-cloud-controller-manager
          {{- with include "multiroute.upstreamImageWarning" . }}
          # WARNING: {{ . }}
          {{- end }}
          image: {{ include "multiroute.image" . | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          {{- with include "multiroute.routesOffWarning" . }}
          # WARNING: {{ . }}
          {{- end }}
          args: {{- include "multiroute.args" . | nindent 12 }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml $security | nindent 12 }}
          {{- $address := include "multiroute.flag" (list . "bind-address") }}
          {{- $loopback := has $address (list "127.0.0.1" "::1") }}
          {{- if and $port (or .Values.hostNetworking (not $loopback)) }}
          ports:
            - {name: https, containerPort: {{ $port }}}
          {{- /* The port stays closed until EC2 answers. A restart would not help, so the startup probe never gives up. */}}
          {{- range $probe, $failures := dict "startupProbe" 2147483647 "livenessProbe" 6 "readinessProbe" 3 }}
          {{ $probe }}:
            httpGet: {path: /healthz, port: https, scheme: HTTPS{{ if $loopback }}, host: {{ quote $address }}{{ end }}}
            timeoutSeconds: 5
            failureThreshold: {{ $failures }}
          {{- end }}
          {{- end }}
      {{- if or $cloudConfig .Values.extraVolumes }}
          volumeMounts:
            {{- if $cloudConfig }}
            - {name: multiroute-config, mountPath: /etc/multiroute, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- if $cloudConfig }}
        - name: multiroute-config
          configMap:
            name: {{ include "multiroute.name" . }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
