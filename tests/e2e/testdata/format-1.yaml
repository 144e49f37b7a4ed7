# Kubernetes' route controller set the only condition.
cloudConfig: |
  [Global]
  RouteTableID = rtb-0000000a
  [Routes]
  TableID = rtb-0000000b, rtb-0000000c
  FollowNodeSubnets = true
  RemovalDelay = 0s
  RouteQuota = 100
  DryRun = false
tables: [rtb-0000000a, rtb-0000000b, rtb-0000000c]
nodes:
  - name: a
    subnet: subnet-0000000a
    podCIDRs: [100.96.0.0/24]
    conditions: &routed
      - {type: NetworkUnavailable, status: "False", reason: RouteCreated, message: RouteController created a route}
  - {name: b, subnet: subnet-0000000b, podCIDRs: [100.96.1.0/24, "fd00:100:0:1::/64"], conditions: *routed}
