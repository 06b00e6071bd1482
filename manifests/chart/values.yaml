# See docs/operating/installing.md.
image:
  repository: moorage
  tag: ""  # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# The configuration file, less its apiVersion and kind. The Lease is always `moorage`, in the release's namespace.
config:
  profiles:
    - schedulerName: moorage

# The text of each plugin file, by its name: --set-file 'plugins.cool_racks\.py=cool_racks.py'
plugins: {}

# More flags for `moorage run`, such as --log-level=debug.
extraArgs: []

replicas: 2

# No CPU limit: a throttled leader could miss its renewals.
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

# Placement. The certificate's Job also follows nodeSelector, tolerations and affinity.nodeAffinity.
priorityClassName: ""  # By default the chart makes a class, the highest that is not the system's.
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
# Preferences, so that a cluster of one node or zone can run and upgrade it.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {app.kubernetes.io/name: moorage}
    matchLabelKeys: [pod-template-hash]
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: topology.kubernetes.io/zone
          labelSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
          matchLabelKeys: [pod-template-hash]

# Team quotas, reservations and packing of GPUs, in the profile `moorage`. See docs/gpus/sharing.md.
batch:
  enabled: false

# Needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  labels: {}  # Those by which your Prometheus selects ServiceMonitors and rules.

# Without it, another scheduler can fill room that Moorage has given out.
webhook:
  enabled: true
  certificateJob: true  # Off if something else, such as cert-manager, writes the Secret and the caBundle.
  annotations: {}  # Of the ValidatingWebhookConfiguration.

# Gives Moorage the new pods of namespaces labelled moorage.dev/schedule: "true". Needs MutatingAdmissionPolicy.
optIn:
  enabled: false
  schedulerName: ""  # By default, the first profile's.
