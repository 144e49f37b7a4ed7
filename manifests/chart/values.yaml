# manifests/examples has a complete values file for each installer.

image:
  # If this is empty, build an image with "make image", push it, and name it here.
  repository: ""
  # A packaged chart's appVersion is the default.
  tag: ""
  # "sha256:..." pins the image, with or without a tag.
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

# The range of all pods' addresses. Give several, of either family, as a list or separated by
# commas. It is required, unless routes are off, or args or cloudConfig has the range.
clusterCIDR: ""

# The keys of the cloud config's [Routes] section, which docs/configuration.md explains.
# A key that is left out has its default. A change restarts the pods.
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
  # startupTaint: readiness.k8s.io/pod-routes  # The chart's pods tolerate it.
  # clusterAlias: [c-m-abcd1234]

# The text of the cloud config. It may have a [Routes] section too, for the keys that are not
# set above. A change restarts the pods.
cloudConfig: ""

# true stops all route writes, and leaves the routes as they are. The complete
# cloud-controller-manager keeps running its other controllers. If this is not set, an upgrade
# leaves a paused release paused, so set it to false to resume.
paused: null

# false installs the complete cloud-controller-manager, as a DaemonSet on the control plane.
# true installs only the route controller, beside a cloud-controller-manager whose routes are
# off. That is a Deployment on any Node, with narrow RBAC. Its objects and its lease are named
# "multiroute", and the names and rules at the end of this file are not used.
routesOnly: false
# The size of that Deployment.
replicas: 2
# Its PodDisruptionBudget. If you set minAvailable, maxUnavailable is not used.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# Let routes-only remove the startup taint. This grants "patch" on Nodes, which can change any
# label or taint. With --use-service-account-credentials it also grants a token of
# node-controller, which can delete Nodes. The complete cloud-controller-manager has both anyway.
removeStartupTaint: false

rbac:
  # Let the controller list pods, so that it can tell whether an old route is still in use.
  # This also shows it every pod's environment. docs/security.md says what changes without it.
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
  # The alerts to leave out, as in {MultirouteThrottled: true}.
  disabled: {}

# The dashboard, as a ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  # Set this if the sidecar watches only one namespace. The default is the controller's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

# A CronJob, multiroute-doctor, that runs "kubectl podroutes doctor". Unlike the controller, it
# notices a closed security group or a changed CNI setting. Its account can only read, and its
# alert needs kube-state-metrics. Turn it on in only one release of a cluster.
doctor:
  enabled: false
  schedule: "*/15 * * * *"
  # Without --strict, a job that may not read the security groups would succeed.
  args: [--strict]
  # The job needs the IAM policy manifests/iam/plugin.json. It uses its Node's role, unless these
  # values give it one of its own. It inherits none of them from the controller.
  serviceAccount:
    annotations: {}
  env: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # If these are empty, the controller's are used.
  nodeSelector: {}
  tolerations: []

args:
  - --v=2
  - --cloud-provider=aws
# These follow args, so you need not repeat those. If a flag is given twice, the last one counts.
extraArgs: []
env: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
# Labels for the pods, and for every object. Neither can change k8s-app, which is the selector.
podLabels: {}
commonLabels: {}
# The DaemonSet's updateStrategy, or the Deployment's strategy. By default, pods are replaced one
# at a time. Do not set maxSurge on the host's network, where two pods cannot share a Node.
updateStrategy: {}
# Empty means system-node-critical, or system-cluster-critical with routesOnly.
priorityClassName: ""
resources:
  requests:
    cpu: 200m

# The pod network and the cluster's DNS may be down until this pod has written the routes.
hostNetworking: true
dnsPolicy: Default

# With routesOnly, the control-plane label is left out.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
affinity: {}
# The chart adds the taints of a Node that has no network yet, and the startup taint. It cannot
# see a StartupTaint in a file that you mount yourself, so add that one here.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, effect: NoSchedule}

# Without a runAsUser here or in securityContext, the controller runs as user 65532.
podSecurityContext:
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# The names are those of upstream's chart, so that its objects can be upgraded in place.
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
# With --use-service-account-credentials in args, each controller runs as its own account in
# kube-system, and the chart grants the tokens of just those accounts. If you add that flag where
# the chart cannot see it, such as in a patch, list the accounts here.
extraTokenAccounts: []
