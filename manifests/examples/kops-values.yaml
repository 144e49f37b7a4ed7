# Multiroute's values for a kops cluster with Calico: routes-only, beside the
# cloud-controller-manager that kops installs. kops turns that one's routes off for every CNI but kubenet.
# The tests install these values and route a Node with them. kops itself was not run.
#
# Make the changes in kops-cluster.yaml, and run:
#
#   helm upgrade --install multiroute manifests/chart -n kube-system --wait \
#     -f manifests/examples/kops-values.yaml

image:
  repository: registry.example.com/multiroute
  tag: v1

routesOnly: true

# kops's default for spec.networking.podCIDR.
clusterCIDR: 100.96.0.0/11

routes:
  # kops's Calico always hands out its own blocks. With kops's Cilium, set "node".
  podCIDRSource: calico
  # cluster-autoscaler treats a taint as temporary only if its key has this prefix.
  startupTaint: startup-taint.cluster-autoscaler.kubernetes.io/pod-routes
removeStartupTaint: true

# Only the control plane's Nodes have this label, so the pods get the control plane's IAM role.
nodeSelector:
  kops.k8s.io/kops-controller-pki: ""

# Use 2 if you have several control-plane Nodes. Two pods cannot share a Node, and a Pending pod
# fails kops's validation, which blocks rolling updates.
replicas: 1
