---
# Source: aws-cloud-controller-manager/templates/rbac-kube-system.yaml
# The tagging controller labels each Node that it has tagged. Kubernetes has no built-in role for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:cloud-controller-manager:tagging
  labels:
    k8s-app: aws-cloud-controller-manager
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
# Source: aws-cloud-controller-manager/templates/rbac-kube-system.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:cloud-controller-manager:tagging
  labels:
    k8s-app: aws-cloud-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager:tagging"}
subjects:
  - {kind: ServiceAccount, name: tagging-controller, namespace: kube-system}
---
# Source: aws-cloud-controller-manager/templates/rbac-kube-system.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: system:cloud-controller-manager
  namespace: kube-system
  labels:
    k8s-app: aws-cloud-controller-manager
rules:
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: ["route-controller","node-controller","service-controller","aws-cloud-provider","tagging-controller"], verbs: [create]}
---
# Source: aws-cloud-controller-manager/templates/rbac-kube-system.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: system:cloud-controller-manager
  namespace: kube-system
  labels:
    k8s-app: aws-cloud-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "system:cloud-controller-manager"}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
