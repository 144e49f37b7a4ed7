# Multiroute's values for an RKE2 cluster: the complete cloud-controller-manager.
# The tests install these values and route a Node with them. RKE2 itself was not run.
#
# Start RKE2 with rke2-config.yaml, run this, and then install the CNI:
#
#   helm upgrade --install aws-cloud-controller-manager manifests/chart -n kube-system --wait \
#     -f manifests/examples/rke2-values.yaml

image:
  repository: registry.example.com/multiroute
  tag: v1

# The same range as cluster-cidr in rke2-config.yaml.
clusterCIDR: 10.42.0.0/16

# RKE2 gives this label the value "true". Other installers leave it empty.
nodeSelector:
  node-role.kubernetes.io/control-plane: "true"

# Rancher puts these taints on Nodes that are not also workers.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  - {key: node-role.kubernetes.io/etcd, effect: NoExecute}

# Rancher tags the instances that it creates with a cluster ID of its own. If so, name it here.
# routes:
#   clusterAlias: [c-m-abcd1234]
