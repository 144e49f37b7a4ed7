# What to change in Cluster API's own objects, to go with cluster-api-values.yaml. The tests check
# only that this is YAML; Cluster API itself was not run.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: prod
  # The default template also has the label "ccm: external", which installs upstream's manager. Remove it.
  labels:
    csi: external
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  name: prod
spec:
  network:
    cni:
      # Without an overlay, security groups see the pods' own ports. These rules open them to the
      # workers' and the control plane's groups, and leave out etcd's ports, 2379 to 2383.
      cniIngressRules:
        - {description: TCP below etcd, protocol: tcp, fromPort: 1, toPort: 2378}
        - {description: TCP above etcd, protocol: tcp, fromPort: 2384, toPort: 65535}
        - {description: UDP, protocol: udp, fromPort: 1, toPort: 65535}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: prod-md-0
spec:
  template:
    spec:
      instanceType: m6i.large
      iamInstanceProfile: nodes.cluster-api-provider-aws.sigs.k8s.io
      # A group of your own that admits 192.168.0.0/16, for the workers only. Do not give it the
      # cluster's tag: the load balancer controller refuses an instance with two tagged groups.
      additionalSecurityGroups:
        - id: sg-0a1b2c3d4e5f67890
