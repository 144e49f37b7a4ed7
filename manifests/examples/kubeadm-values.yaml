# Multiroute's values for a kubeadm cluster: the complete cloud-controller-manager.
# The tests install these values and route a Node with them. kubeadm itself was not run.
#
# Create the cluster with kubeadm-config.yaml, run this right after "kubeadm init", and then
# install the CNI:
#
#   helm upgrade --install aws-cloud-controller-manager manifests/chart -n kube-system --wait \
#     -f manifests/examples/kubeadm-values.yaml

image:
  repository: registry.example.com/multiroute
  tag: v1

# The same range as networking.podSubnet in kubeadm-config.yaml.
clusterCIDR: 100.96.0.0/11

# The defaults do the rest. The pods run on the control plane, with its IAM role, and manage the
# route tables that have the same kubernetes.io/cluster/<id> tag as the instance they run on.
