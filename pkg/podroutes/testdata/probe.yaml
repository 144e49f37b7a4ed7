causes:
- id: 1
  message: 'The VPC stops connections, such as that from node-0 to 100.96.1.1 on node-1.
    On the way back: The longest match in rtb-0000000b is 0.0.0.0/0 -> nat-0000000b,
    not to eni-00000000000000004 of Node node-0.'
  reason: DeniedByVPC
  remedy: For all that is wrong in the VPC, and how to fix it, run `kubectl podroutes
    doctor`
checks:
- cause: 1
  destination: 100.96.1.1
  failure: no answer
  from: node-0
  kind: TCP
  to: node-1
- cause: 1
  destination: 100.96.1.1
  failure: no answer
  from: node-0
  kind: UDP
  to: node-1
- destination: 100.64.0.10
  from: node-0
  kind: DNS
  to: kube-system/kube-dns
- destination: 100.96.1.1
  from: node-0
  kind: Node to pod
  to: node-1
- cause: 1
  destination: 100.96.0.1
  failure: no answer
  from: node-1
  kind: TCP
  to: node-0
- cause: 1
  destination: 100.96.0.1
  failure: no answer
  from: node-1
  kind: UDP
  to: node-0
- destination: 100.64.0.10
  from: node-1
  kind: DNS
  to: kube-system/kube-dns
- cause: 1
  destination: 100.96.0.1
  failure: no answer
  from: node-1
  kind: Node to pod
  to: node-0
image: example.com/multiroute:v1
namespace: ccm
nodes:
- name: node-0
  zone: eu-west-1a
- name: node-1
  zone: eu-west-1b
notProbed: []
notes: []
port: 8080
skipped: []
