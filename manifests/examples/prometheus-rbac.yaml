# What Prometheus's account needs for prometheus-scrape.yaml. Change both subjects to your account.
# The tests apply this file and read /metrics with it; Prometheus itself was not run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: multiroute-scrape
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: multiroute-scrape
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: multiroute-scrape}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
---
# This lets Prometheus find the controller's pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: multiroute-scrape
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: multiroute-scrape
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: multiroute-scrape}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
