# Twelve nodes in three zones.
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: zone-a}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {kubernetes.io/hostname: a2, topology.kubernetes.io/zone: zone-a}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a3
  labels: {kubernetes.io/hostname: a3, topology.kubernetes.io/zone: zone-a}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: a4
  labels: {kubernetes.io/hostname: a4, topology.kubernetes.io/zone: zone-a}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {kubernetes.io/hostname: b2, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b3
  labels: {kubernetes.io/hostname: b3, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: b4
  labels: {kubernetes.io/hostname: b4, topology.kubernetes.io/zone: zone-b}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: c1
  labels: {kubernetes.io/hostname: c1, topology.kubernetes.io/zone: zone-c}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: c2
  labels: {kubernetes.io/hostname: c2, topology.kubernetes.io/zone: zone-c}
status:
  capacity: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: c3
  labels: {kubernetes.io/hostname: c3, topology.kubernetes.io/zone: zone-c}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: c4
  labels: {kubernetes.io/hostname: c4, topology.kubernetes.io/zone: zone-c}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
