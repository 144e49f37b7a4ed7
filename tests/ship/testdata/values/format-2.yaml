# The second format adds routes, extraArgs, a list of ranges, and settings for the pods.
image: {repository: example.invalid/multiroute, tag: v2, digest: "", pullPolicy: Always}
clusterCIDR: [100.96.0.0/11, 172.24.0.0/16]
routesOnly: true
replicas: 3
routes:
  tableID: [rtb-0000000a, rtb-0000000b]
  removalDelay: 10m
  podCIDRSource: node
  holdNodes: false
  startupTaint: example.com/unrouted
removeStartupTaint: true
podDisruptionBudget: {enabled: true, minAvailable: 1}
extraArgs: [--route-reconciliation-period=30s]
podLabels: {team: network}
priorityClassName: platform
