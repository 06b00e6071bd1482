# Four nodes of 8 GPUs.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  capacity: {nvidia.com/gpu: 8, cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  capacity: {nvidia.com/gpu: 8, cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-3}
status:
  capacity: {nvidia.com/gpu: 8, cpu: 64, memory: 512Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-4}
status:
  capacity: {nvidia.com/gpu: 8, cpu: 64, memory: 512Gi, pods: 110}
