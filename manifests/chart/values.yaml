# No image is published: build one with "make image", and name it here.
image:
  repository: ""
  tag: ""
imagePullSecrets: []

# The cluster's pod range, or one per family separated by a comma. Required,
# unless args has --cluster-cidr or turns routes off.
clusterCIDR: ""

# The text of the cloud config, [Routes] included. A change restarts the pods.
cloudConfig: ""

# Run only the route controller, beside a cloud-controller-manager whose routes
# are off. It is then a Deployment on any Node, with narrow RBAC, and every object
# and the lease are named "multiroute". The name and rule values below are not used.
routesOnly: false
# The size of that Deployment.
replicas: 2

# The port of /healthz and /metrics. 0 means 10258, or 10268 with routesOnly.
securePort: 0

# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}

args:
  - --v=2
  - --cloud-provider=aws
env: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
resources:
  requests:
    cpu: 200m

# The pod network and cluster DNS may be down until this pod has run.
hostNetworking: true
dnsPolicy: Default

# With routesOnly, the control-plane label is dropped.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
# The taints of a Node that has no network yet are always tolerated as well.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, effect: NoSchedule}

# Without a runAsUser here or in securityContext, it runs as user 65532.
podSecurityContext:
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

namespace: kube-system
nameOverride: aws-cloud-controller-manager
serviceAccountName: cloud-controller-manager
serviceAccount:
  annotations: {}
roleName: extension-apiserver-authentication-reader
roleBindingName: cloud-controller-manager:apiserver-authentication-reader
clusterRoleName: system:cloud-controller-manager
clusterRoleRules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services, services/status], verbs: [list, watch, update, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, update, patch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
