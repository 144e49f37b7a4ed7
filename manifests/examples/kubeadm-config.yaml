# kubeadm's own settings, to go with kubeadm-values.yaml. The tests check only that this is YAML;
# kubeadm itself was not run.
#
# Pass this file to "kubeadm init --config" and to "kubeadm join --config". Each reads its own parts.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking:
  # kube-controller-manager gives each Node a /24 of this range. It must not overlap the VPC.
  podSubnet: 100.96.0.0/11
controllerManager:
  extraArgs:
    - {name: cloud-provider, value: external}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  # A Node's name must be its instance's private DNS name, or its instance ID.
  name: ip-10-0-32-10.eu-west-1.compute.internal
  kubeletExtraArgs:
    - {name: cloud-provider, value: external}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  # "kubeadm token create --print-join-command" prints these three values.
  bootstrapToken:
    apiServerEndpoint: 10.0.32.10:6443
    token: abcdef.0123456789abcdef
    caCertHashes: ["sha256:REPLACE"]
nodeRegistration:
  name: ip-10-0-64-10.eu-west-1.compute.internal
  kubeletExtraArgs:
    - {name: cloud-provider, value: external}
  # This keeps pods off the Node until it has its routes. Multiroute then removes the taint.
  taints:
    - {key: readiness.k8s.io/pod-routes, effect: NoSchedule}
