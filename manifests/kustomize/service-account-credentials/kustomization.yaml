# Runs each controller as its own account in kube-system, and grants the tokens of those accounts.
# One of them, node-controller, can delete any pod, which is why the base does not grant them.
# "make kustomize" writes rendered.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rendered.yaml
patches:
  - target: {kind: DaemonSet, name: aws-cloud-controller-manager}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --use-service-account-credentials=true
