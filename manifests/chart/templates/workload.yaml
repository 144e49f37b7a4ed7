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
kind: {{ ternary "Deployment" "DaemonSet" .Values.routesOnly }}
metadata:
  name: {{ include "multiroute.name" . }}
  namespace: {{ .Values.namespace }}
  labels: {{- include "multiroute.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "multiroute.labels" . | nindent 6 }}
  {{- if .Values.routesOnly }}
  replicas: {{ .Values.replicas }}
  strategy:
    # A new pod cannot share a Node's port with the old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  template:
    metadata:
      labels: {{- include "multiroute.labels" . | nindent 8 }}
      {{- if or .Values.cloudConfig .Values.podAnnotations }}
      annotations:
        {{- with .Values.cloudConfig }}
        checksum/cloud-config: {{ sha256sum . }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "multiroute.serviceAccount" . }}
      priorityClassName: {{ ternary "system-cluster-critical" "system-node-critical" .Values.routesOnly }}
      hostNetwork: {{ .Values.hostNetworking }}
      dnsPolicy: {{ .Values.dnsPolicy }}
      securityContext: {{- toYaml $podSecurity | nindent 8 }}
      {{- with omit (.Values.nodeSelector | default dict) (ternary "node-role.kubernetes.io/control-plane" "" .Values.routesOnly) }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready, operator: Exists}
        {{- with .Values.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if .Values.routesOnly }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "multiroute.labels" . | nindent 14 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: aws-cloud-controller-manager
          {{- $missing := "no image is published: build one with 'make image', and set image.repository and image.tag" }}
          image: "{{ required $missing .Values.image.repository }}:{{ required $missing .Values.image.tag }}"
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
          {{- range $probe, $failures := dict "startupProbe" 30 "livenessProbe" 6 "readinessProbe" 3 }}
          {{ $probe }}:
            httpGet: {path: /healthz, port: https, scheme: HTTPS{{ if $loopback }}, host: {{ quote $address }}{{ end }}}
            timeoutSeconds: 5
            failureThreshold: {{ $failures }}
          {{- end }}
          {{- end }}
      {{- if or .Values.cloudConfig .Values.extraVolumes }}
          volumeMounts:
            {{- if .Values.cloudConfig }}
            - {name: multiroute-config, mountPath: /etc/multiroute, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- if .Values.cloudConfig }}
        - name: multiroute-config
          configMap:
            name: {{ include "multiroute.name" . }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
