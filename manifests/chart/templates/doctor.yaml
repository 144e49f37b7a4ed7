{{- include "multiroute.defaults" . }}
{{- $doctor := .Values.doctor }}
{{- if $doctor.enabled }}
{{- $labels := include "multiroute.labelsWith" (list . (dict "k8s-app" "multiroute-doctor")) }}
{{- $cloudConfig := include "multiroute.cloudConfig" . -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* The alert MultirouteDoctorFailing knows it by this name. */}}
  name: multiroute-doctor
  namespace: {{ .Values.namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  schedule: {{ quote $doctor.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      # A problem that it finds is still there a moment later, so the next job is the only retry.
      backoffLimit: 0
      # A pod that cannot start must fail its job, or no later job would run.
      activeDeadlineSeconds: 300
      template:
        metadata:
          labels: {{- include "multiroute.labelsWith" (list . .Values.podLabels (dict "k8s-app" "multiroute-doctor")) | nindent 12 }}
          {{- with $doctor.podAnnotations }}
          annotations: {{- toYaml . | nindent 12 }}
          {{- end }}
        spec:
          serviceAccountName: multiroute-doctor
          restartPolicy: Never
          # Like the controller, it has to run while the pod network is down.
          hostNetwork: {{ .Values.hostNetworking }}
          dnsPolicy: {{ .Values.dnsPolicy }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          {{- with ternary (include "multiroute.nodeSelector" .) (toYaml $doctor.nodeSelector) (empty $doctor.nodeSelector) }}
          nodeSelector: {{- . | nindent 12 }}
          {{- end }}
          tolerations:
            {{- include "multiroute.networkTolerations" . | nindent 12 }}
            {{- with $doctor.tolerations | default .Values.tolerations }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.imagePullSecrets }}
          imagePullSecrets: {{- toYaml . | nindent 12 }}
          {{- end }}
          containers:
            - name: doctor
              image: {{ include "multiroute.image" . | quote }}
              {{- with .Values.image.pullPolicy }}
              imagePullPolicy: {{ . }}
              {{- end }}
              command: [/bin/kubectl-podroutes, doctor]
              {{- /* It is given this release's settings, since a dry run beside it may have others. */}}
              args:
                - {{ printf "--namespace=%s" .Values.namespace | quote }}
                {{- with include "multiroute.clusterCIDR" . }}
                - {{ printf "--cluster-cidr=%s" . | quote }}
                {{- end }}
                {{- if $cloudConfig }}
                - --cloud-config=/etc/multiroute/cloud.conf
                {{- end }}
                {{- with $doctor.args }}{{ toYaml . | nindent 16 }}{{ end }}
              {{- with $doctor.env }}
              env: {{- toYaml . | nindent 16 }}
              {{- end }}
              resources: {{- toYaml $doctor.resources | nindent 16 }}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
          {{- if or $cloudConfig $doctor.extraVolumes }}
              volumeMounts:
                {{- if $cloudConfig }}
                - {name: multiroute-config, mountPath: /etc/multiroute, readOnly: true}
                {{- end }}
                {{- with $doctor.extraVolumeMounts }}{{ toYaml . | nindent 16 }}{{ end }}
          volumes:
            {{- if $cloudConfig }}
            - name: multiroute-config
              configMap:
                name: {{ include "multiroute.name" . }}
            {{- end }}
            {{- with $doctor.extraVolumes }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
{{- end }}
