# Quotas, reservations and packing of GPUs.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: moorage
  plugins:
    multiPoint:
      enabled: [{name: TeamQuotas}, {name: Reservations}, {name: DevicePacking}]
