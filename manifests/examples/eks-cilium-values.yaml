# Multiroute's values for EKS with Cilium in place of Amazon's VPC CNI: routes-only, beside the
# cloud-controller-manager that EKS runs.
# The tests install these values and route a Node with them. EKS itself was not run.
#
# Install Cilium with cilium-values.yaml, and run:
#
#   helm upgrade --install multiroute manifests/chart -n kube-system --wait \
#     -f manifests/examples/eks-cilium-values.yaml

image:
  repository: registry.example.com/multiroute
  tag: v1

routesOnly: true

# The same range as Cilium's pool.
clusterCIDR: 100.96.0.0/11

routes:
  podCIDRSource: cilium
  # eksctl tags no route table, so manage the tables that the Nodes' subnets use.
  followNodeSubnets: true

# Give your node groups the taint readiness.k8s.io/pod-routes:NoSchedule. It keeps pods off a new
# Node until the Node has its routes, and this value lets Multiroute remove it then.
removeStartupTaint: true

# The pods run on workers, whose role should not be able to write routes. Give them a role of their
# own, with the policy manifests/iam/routes-by-vpc.json: see docs/iam.md.
serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/multiroute
