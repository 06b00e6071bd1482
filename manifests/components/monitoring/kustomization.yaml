# Needs the Prometheus Operator's CRDs. See docs/operating/alerts.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - alerts.yaml
configMapGenerator:
  - name: moorage-dashboard
    namespace: moorage-system
    files: [moorage.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
