# An Argo CD Application that installs the complete cloud-controller-manager.
# The tests render the chart with these values as Argo CD would, apply the result, and route a Node
# with it. Argo CD itself was not run.
#
#   kubectl apply -f manifests/examples/argocd-application.yaml
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: aws-cloud-controller-manager
  namespace: argocd
  # There is no finalizer here on purpose. With one, deleting the Application would also delete
  # the cluster's cloud-controller-manager.
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: kube-system
  source:
    # Your own copy of this repository, at the commit that you built the image from.
    repoURL: https://git.example.com/platform/multiroute.git
    targetRevision: main
    path: manifests/chart
    helm:
      valuesObject:
        image:
          repository: registry.example.com/multiroute
          tag: v1
        clusterCIDR: 100.96.0.0/11
        # Set this to true to stop all route writes. Argo CD undoes a change made with kubectl or Helm.
        paused: false
        # For routes-only, create a second Application named multiroute. Setting routesOnly here
        # would remove the DaemonSet. Argo CD 2.14 and later ask for a confirmation first.
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
