changes:
- destination: 100.96.0.0/24
  instance: i-00000000000000003
  interface: eni-00000000000000004
  node: node-0
  op: create
  reason: the table has no route to the Node
  table: rtb-0000000b
- destination: 100.96.1.0/24
  from: eni-0000dead
  instance: i-00000000000000005
  interface: eni-00000000000000006
  node: node-1
  op: replace
  reason: the route is a blackhole
  table: rtb-0000000c
findings: []
held: []
progress:
  nodes: 3
  routed: 1
settings:
  cloudConfig:
    from: DaemonSet kube-system/ccm
    value: ConfigMap kube-system/ccm
  clusterCIDR:
    from: DaemonSet kube-system/ccm
    value: 100.96.0.0/11
  clusterID:
    from: the Nodes' instances
    value: demo
  podCIDRSource:
    from: 'auto: no pod is known to have an address from Cilium''s or Calico''s own
      ranges'
    value: node
  region:
    from: the Nodes
    value: eu-west-1
  vpc:
    from: the Nodes' instances
    value: vpc-00000001
tableNames:
  rtb-00000001: main
  rtb-0000000a: private-a
  rtb-0000000b: private-b
  rtb-0000000c: private-c
  rtb-0000000f: public
tables:
- rtb-0000000a
- rtb-0000000b
- rtb-0000000c
