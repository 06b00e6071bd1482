apiVersion: v1
kind: Service
metadata:
  name: moorage
  namespace: moorage-system
  labels: {app.kubernetes.io/name: moorage}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: moorage}
  ports:
    - {name: http, port: 10251, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: moorage
  namespace: moorage-system
spec:
  jobLabel: app.kubernetes.io/name  # job="moorage" tells these metrics from kube-scheduler's.
  namespaceSelector: {any: true}  # Every deployment of Moorage, if there are several.
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  endpoints:
    - {port: http, interval: 30s}
