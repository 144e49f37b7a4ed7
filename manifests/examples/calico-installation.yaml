# Settings for Calico's operator, which make Calico send pods' packets without an overlay. The tests
# check only that this is YAML, and the operator itself was not run. docs/cni.md says which of these
# settings were tried with Calico.
#
# Once Calico runs, also stop Nodes from borrowing addresses from each other's blocks, because a
# borrowed address gets no route:
#
#   calicoctl ipam configure --strictaffinity=true
#
# If Calico already runs with an overlay, follow "Leaving an overlay" in docs/cni.md.
apiVersion: operator.tigera.io/v1
kind: Installation
metadata:
  name: default
spec:
  calicoNetwork:
    # BGP must be on, although nothing uses it. Do not set clusterRoutingMode: Felix instead. Felix
    # then treats Nodes in other subnets as direct neighbours, which cuts the zones apart.
    bgp: Enabled
    ipPools:
      # The same range as Multiroute's clusterCIDR.
      - cidr: 100.96.0.0/11
        encapsulation: None
        natOutgoing: Enabled
        # Each block takes one entry in every route table.
        blockSize: 26
---
# The VPC carries the routes, so the Nodes need no BGP sessions and no open BGP port.
# This kind is served only once Calico's API is up. If kubectl does not know it yet, apply the file again.
apiVersion: projectcalico.org/v3
kind: BGPConfiguration
metadata:
  name: default
spec:
  nodeToNodeMeshEnabled: false
