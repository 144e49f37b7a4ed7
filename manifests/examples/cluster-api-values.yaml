# Multiroute's values for a cluster of Cluster API's AWS provider: the complete cloud-controller-manager.
# The tests install these values and route a Node with them. Cluster API itself was not run.
#
# Make the changes in cluster-api-cluster.yaml, and run this against the workload cluster:
#
#   helm upgrade --install aws-cloud-controller-manager manifests/chart -n kube-system --wait \
#     --take-ownership --force-conflicts -f manifests/examples/cluster-api-values.yaml
#
# Cluster API's default template has already installed upstream's manager under the same names, and
# the two flags let Helm take those objects over. The command needs Helm 4. With Helm 3.17 or a
# later 3.x, leave out --force-conflicts.

image:
  repository: registry.example.com/multiroute
  tag: v1

# The same range as the Cluster's spec.clusterNetwork.pods.cidrBlocks.
clusterCIDR: 192.168.0.0/16

# Cluster API's template runs upstream's manager with this flag.
extraArgs:
  - --use-service-account-credentials=true

routes:
  # Cluster API tags the route tables that it creates. In a VPC that you brought yourself it tags
  # none, so set this to true there.
  followNodeSubnets: false
