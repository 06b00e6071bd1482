apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceNamespace: moorage-system
profiles:
  - schedulerName: moorage
  - schedulerName: tidb-scheduler
