# A config for a plain Prometheus that runs in the cluster. Add both parts to your own, and apply
# prometheus-rbac.yaml. The tests check only that this is YAML; in them, Prometheus itself was not run.
# Outside the tests, Prometheus 2.34 once found and scraped a controller with this config.

rule_files:
  # A copy of manifests/chart/files/alerts.yaml.
  - multiroute-alerts.yaml

scrape_configs:
  - job_name: multiroute
    scrape_interval: 30s
    scheme: https
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    tls_config:
      # The controller makes a new self-signed certificate at each start. So whoever can intercept
      # this connection gets Prometheus's token. If that token can do much, use one that can only read /metrics.
      insecure_skip_verify: true
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [kube-system]
        selectors:
          - role: pod
            label: k8s-app in (aws-cloud-controller-manager, multiroute)
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: https
        action: keep
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
