# Values for Cilium's own chart, not for Multiroute's. They make Cilium send pods' packets without an
# overlay. The tests check only that this is YAML, and this file itself was not run. docs/cni.md says
# which of its settings were tried with Cilium.
#
#   helm upgrade --install cilium cilium/cilium -n kube-system -f manifests/examples/cilium-values.yaml
#
# If Cilium already runs with an overlay, follow "Leaving an overlay" in docs/cni.md, and keep your pool.

routingMode: native

# Cilium does not masquerade traffic to this range. It must contain Multiroute's clusterCIDR.
# Dual-stack needs ipv6NativeRoutingCIDR too.
ipv4NativeRoutingCIDR: 100.96.0.0/11

ipam:
  # For multi-pool, also set egressMasqueradeInterfaces, such as "eth+" or "ens+". Without it, the
  # agents crash at start.
  mode: cluster-pool
  operator:
    # The same range as Multiroute's clusterCIDR. Cilium's default, 10.0.0.0/8, overlaps most VPCs.
    clusterPoolIPv4PodCIDRList: [100.96.0.0/11]
    clusterPoolIPv4MaskSize: 24

operator:
  # The operator hands out the Nodes' ranges, so it must run on a Node that still has the startup
  # taint. Otherwise a new cluster never starts.
  tolerations:
    - operator: Exists
  # This and the key below stop the operator from clearing NetworkUnavailable before a Node has its
  # routes. The first only removes its permission to do so, and the second stops it trying.
  setNodeNetworkStatus: false
extraConfig:
  set-cilium-is-up-condition: "false"
