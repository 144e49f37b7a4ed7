image:
  # Where this is empty, build an image with "make image" and name it here.
  repository: ""
  # A packaged chart's appVersion is the default.
  tag: ""
  # "sha256:..." pins the image, with or without a tag.
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

# The cluster's pod range. Give several, of either family, as a list or separated
# by commas. Required, unless args has --cluster-cidr or turns routes off.
clusterCIDR: ""

# The keys of the cloud config's [Routes] section, which docs/configuration.md
# explains. A key that is left out has its default. A change restarts the pods.
routes: {}
  # tableID: [rtb-0a1b2c3d4e5f67890]
  # tableTag: [tier=private]
  # followNodeSubnets: false
  # excludeTableID: [rtb-0f1e2d3c4b5a69780]
  # removalDelay: 5m
  # routeQuota: 500
  # dryRun: false
  # podCIDRSource: auto  # The chart grants the reads of both CNIs, unless this names one source.
  # holdNodes: true
  # startupTaint: readiness.k8s.io/pod-routes  # The pods tolerate it.
  # clusterAlias: [c-m-abcd1234]

# The text of the cloud config. It may have a [Routes] section too, for the keys
# that are not set above. A change restarts the pods.
cloudConfig: ""

# Run only the route controller, beside a cloud-controller-manager whose routes
# are off. It is then a Deployment on any Node, with narrow RBAC, and every object
# and the lease are named "multiroute". The name and rule values below are not used.
routesOnly: false
# The size of that Deployment.
replicas: 2
# Its PodDisruptionBudget. If you set minAvailable, it takes maxUnavailable's place.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# Let routes-only remove the startup taint. That takes "patch" on Nodes, which can
# change any label or taint. With --use-service-account-credentials it takes a token
# of node-controller, which can also delete Nodes. The full form already has both.
removeStartupTaint: false

rbac:
  # Let the controller list pods, so that it can tell whether an old route is still in use.
  # This also shows it every pod's environment. Without it, such a route stays until its
  # instance stops, another Node gets the range, or a full table needs the entry.
  listPods: true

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

# A CronJob, multiroute-doctor, that runs "kubectl podroutes doctor". Only that command
# sees a closed security group or a changed CNI setting. The job's account can only
# read. Its alert needs kube-state-metrics. Turn it on in one release of a cluster.
doctor:
  enabled: false
  schedule: "*/15 * * * *"
  # Without --strict, a job that may not read the security groups would succeed.
  args: [--strict]
  # The job has its Node's IAM role, unless these give it one of its own. It needs
  # manifests/iam/plugin.json. It takes none of them from the controller's values.
  serviceAccount:
    annotations: {}
  env: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # Where these are empty, they are the controller's.
  nodeSelector: {}
  tolerations: []

args:
  - --v=2
  - --cloud-provider=aws
# Added after args, so that you need not repeat those.
extraArgs: []
env: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
# The label k8s-app is the selector, and cannot be changed here.
podLabels: {}
# Empty means system-node-critical, or system-cluster-critical with routesOnly.
priorityClassName: ""
resources:
  requests:
    cpu: 200m

# The pod network and cluster DNS may be down until this pod has run.
hostNetworking: true
dnsPolicy: Default

# With routesOnly, the control-plane label is dropped.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
affinity: {}
# The taints of a Node that has no network yet are always tolerated as well. Add your
# startup taint only if its key is in a file that --cloud-config in args names.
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
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
# With --use-service-account-credentials in args, the chart grants the tokens of the
# accounts in kube-system that the controllers run as, and no others. If your flags
# are added where the chart cannot see them, as by a patch, name the accounts here.
extraTokenAccounts: []
