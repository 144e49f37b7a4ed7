# The third format adds doctor and extraTokenAccounts.
image: {repository: example.invalid/multiroute, tag: v3}
clusterCIDR: 100.96.0.0/11
cloudConfig: |
  [Global]
  KubernetesClusterID = demo
routes: {followNodeSubnets: true, podCIDRSource: cilium, clusterAlias: [c-m-1]}
extraArgs: ["--controllers=*,-service"]
extraTokenAccounts: [route-controller]
doctor: {enabled: true, schedule: "0 * * * *", args: []}
