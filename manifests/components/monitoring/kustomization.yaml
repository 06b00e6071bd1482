# Needs the Prometheus Operator's CRDs. See docs/operating/alerts.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - ../../chart/monitoring  # The alerts and the dashboard.
