# The first format: a cloud config as text, and rules that grant every token.
# format-1.want has the flags and the cloud config that the chart of that time made of it.
image: {repository: example.invalid/multiroute, tag: v1}
clusterCIDR: 100.96.0.0/11,fd00:100::/56
cloudConfig: |
  [Routes]
  TableTag = tier=private
securePort: 10300
args: [--v=4, --cloud-provider=aws, --use-service-account-credentials=true]
hostNetworking: false
alerts: {enabled: false, labels: {}}
aValueOfAParentChart: true
clusterRoleRules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
