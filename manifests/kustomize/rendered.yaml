---
# Source: aws-cloud-controller-manager/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager
  namespace: kube-system
  labels:
    k8s-app: aws-cloud-controller-manager
---
# Source: aws-cloud-controller-manager/templates/rbac-pods.yaml
# Before the controller removes a working route, it asks whether a pod still uses it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:cloud-controller-manager:list-pods
  labels:
    k8s-app: aws-cloud-controller-manager
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
# Source: aws-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: system:cloud-controller-manager
  labels:
    k8s-app: aws-cloud-controller-manager
rules:
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
    - update
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - nodes/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - services
    - services/status
    verbs:
    - list
    - watch
    - update
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
    - update
    - patch
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
    - list
    - watch
    - create
    - update
  - apiGroups:
    - authentication.k8s.io
    resources:
    - tokenreviews
    verbs:
    - create
  - apiGroups:
    - authorization.k8s.io
    resources:
    - subjectaccessreviews
    verbs:
    - create
  - {apiGroups: [cilium.io], resources: [ciliumnodes], verbs: [list, watch]}
  - {apiGroups: [crd.projectcalico.org, projectcalico.org], resources: [blockaffinities, ipamblocks], verbs: [list, watch]}
---
# Source: aws-cloud-controller-manager/templates/rbac-pods.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:cloud-controller-manager:list-pods
  labels:
    k8s-app: aws-cloud-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager:list-pods"}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system

---
# Source: aws-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: system:cloud-controller-manager
  labels:
    k8s-app: aws-cloud-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
---
# Source: aws-cloud-controller-manager/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloud-controller-manager:apiserver-authentication-reader
  namespace: kube-system
  labels:
    k8s-app: aws-cloud-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "extension-apiserver-authentication-reader"}
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system

---
# Source: aws-cloud-controller-manager/templates/workload.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aws-cloud-controller-manager
  namespace: kube-system
  labels:
    k8s-app: aws-cloud-controller-manager
  annotations:
    multiroute/paused: "false"
    # Without this DaemonSet the cluster has no cloud-controller-manager, so Argo CD must ask first.
    argocd.argoproj.io/sync-options: Prune=confirm
spec:
  selector:
    matchLabels:
      k8s-app: aws-cloud-controller-manager
  template:
    metadata:
      labels:
        k8s-app: aws-cloud-controller-manager
    spec:
      serviceAccountName: cloud-controller-manager
      priorityClassName: "system-node-critical"
      hostNetwork: true
      dnsPolicy: Default
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - {key: "readiness.k8s.io/pod-routes", operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready, operator: Exists}
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
      containers:
        - name: aws-cloud-controller-manager
          image: "example.invalid/multiroute:unset"
          args:
            - --leader-elect=true
            - --secure-port=10258
            - --v=2
            - --cloud-provider=aws
            - --cluster-cidr=$(CLUSTER_CIDR)
            - --cloud-config=/etc/multiroute/cloud.conf
          env:
            - name: CLUSTER_CIDR
              value: ""
          resources:
            requests:
              cpu: 200m
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          ports:
            - {name: https, containerPort: 10258}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 3
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 2147483647
          volumeMounts:
            - mountPath: /etc/multiroute
              name: config
              readOnly: true
      volumes:
        - configMap:
            name: aws-cloud-controller-manager
          name: config
