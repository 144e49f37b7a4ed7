# RKE2's own /etc/rancher/rke2/config.yaml for a server, to go with rke2-values.yaml. An agent needs
# only node-name and kubelet-arg, beside its usual server and token. The tests check only that this
# is YAML; RKE2 itself was not run.

# Set this before any Node registers. RKE2's own controller gives each Node a providerID that names
# no EC2 instance, and a providerID cannot be changed.
disable-cloud-controller: true

# A Node's name must be its instance's private DNS name, or its instance ID.
node-name: ip-10-0-32-10.eu-west-1.compute.internal
kubelet-arg:
  - cloud-provider=external
kube-controller-manager-arg:
  - cloud-provider=external

# RKE2's default. It must not overlap the VPC.
cluster-cidr: 10.42.0.0/16

# RKE2's default CNI uses an overlay. Install one without: see docs/cni.md.
cni: none
