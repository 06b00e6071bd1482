# Each team is guaranteed half of the GPUs, and may borrow the rest.
apiVersion: moorage.dev/v1
kind: TeamQuota
metadata: {name: speech}
spec:
  namespaces: [speech]
  guaranteed: {nvidia.com/gpu: 16}
---
apiVersion: moorage.dev/v1
kind: TeamQuota
metadata: {name: vision}
spec:
  namespaces: [vision]
  guaranteed: {nvidia.com/gpu: 16}
