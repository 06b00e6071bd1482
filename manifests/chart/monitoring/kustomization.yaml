# Part of components/monitoring. It is here because Helm reads no file outside its chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [alerts.yaml]
configMapGenerator:
  - name: moorage-dashboard
    namespace: moorage-system
    files: [moorage.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
