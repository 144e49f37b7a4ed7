# The chart's values for rendered.yaml, which "make kustomize" writes.
image: {repository: example.invalid/multiroute, tag: unset}
args:
  - --v=2
  - --cloud-provider=aws
  - --cluster-cidr=$(CLUSTER_CIDR)
  - --cloud-config=/etc/multiroute/cloud.conf
env:
  - {name: CLUSTER_CIDR, value: ""}
extraVolumes:
  - {name: config, configMap: {name: aws-cloud-controller-manager}}
extraVolumeMounts:
  - {name: config, mountPath: /etc/multiroute, readOnly: true}
