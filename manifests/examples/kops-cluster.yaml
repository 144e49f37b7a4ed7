# What to add to kops's own objects, to go with kops-values.yaml. The tests check only that this is
# YAML; kops itself was not run.
#
# Merge these fields in with "kops edit cluster" and "kops edit instancegroup".
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: prod.example.com
spec:
  networking:
    calico:
      # This applies only when Calico creates its first IP pool. On an existing cluster, the pool
      # keeps its overlay until you change it too: see "Leaving an overlay" in docs/cni.md.
      ipipMode: Never
  # kops lets the control plane write routes only with kubenet. Its role already has the other actions.
  additionalPolicies:
    master: |
      [{
        "Effect": "Allow",
        "Action": ["ec2:CreateRoute", "ec2:DeleteRoute", "ec2:ReplaceRoute"],
        "Resource": "arn:*:ec2:*:*:route-table/*",
        "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/prod.example.com": "false"}}
      }]
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: nodes-eu-west-1a
  labels:
    kops.k8s.io/cluster: prod.example.com
spec:
  # Add this to every group of workers, once Multiroute runs. It keeps pods off a new Node until
  # the Node has its routes.
  taints:
    - startup-taint.cluster-autoscaler.kubernetes.io/pod-routes:NoSchedule
