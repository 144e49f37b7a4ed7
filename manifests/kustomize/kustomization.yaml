# An overlay must set the image and CLUSTER_CIDR, and may replace the cloud config.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
configMapGenerator:
  - name: aws-cloud-controller-manager
    namespace: kube-system
    files:
      - cloud.conf
