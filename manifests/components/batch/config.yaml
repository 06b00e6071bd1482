apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  resourceName: moorage
  resourceNamespace: moorage-system
profiles:
  - schedulerName: moorage
    plugins:
      multiPoint:
        enabled:
          - name: TeamQuotas
          - name: Reservations
          - name: DevicePacking
