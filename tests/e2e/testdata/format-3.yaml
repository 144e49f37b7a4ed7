# The last version whose default PodCIDRSource was node.
cloudConfig: |
  [Routes]
  TableTag = kubernetes.io/cluster/demo
  ExcludeTableID = rtb-0000000c
  RemovalDelay = 0s
tables: [rtb-0000000a, rtb-0000000b]
nodes:
  - name: a
    subnet: subnet-0000000a
    podCIDRs: [100.96.0.0/24, "fd00:100:0:1::/64"]
    conditions:
      - {type: NetworkUnavailable, status: "False", reason: RouteCreated, message: The Node's pod routes are in place.}
      - &ready {type: PodRoutesReady, status: "True", reason: RouteCreated, message: The Node's pod routes are in place.}
  - name: b
    subnet: subnet-0000000b
    podCIDRs: [100.96.1.0/24]
    conditions: [*ready, {type: NetworkUnavailable, status: "False", reason: FlannelIsUp}]
