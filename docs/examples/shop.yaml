apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
      annotations:
        moorage.dev/ha: quorum
        moorage.dev/ha-topology-key: topology.kubernetes.io/zone
    spec:
      schedulerName: moorage
      containers:
        - name: db
          image: example.com/db:1
          resources:
            limits: {cpu: 4, memory: 24Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 21
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: example.com/web:1
          resources:
            requests: {cpu: 1.5, memory: 2Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector:
    matchLabels: {app: logs}
  template:
    metadata:
      labels: {app: logs}
    spec:
      containers:
        - name: logs
          image: example.com/logs:1
          resources:
            requests: {cpu: 200m, memory: 256Mi}
