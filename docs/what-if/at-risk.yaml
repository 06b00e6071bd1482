# Three nodes, and five pods on the wrong ones.
---
apiVersion: v1
kind: Node
metadata: {name: a1, labels: {kubernetes.io/hostname: a1, topology.kubernetes.io/zone: a}}
status: {capacity: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: b1, labels: {kubernetes.io/hostname: b1, topology.kubernetes.io/zone: b}}
status: {capacity: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: c1, labels: {kubernetes.io/hostname: c1, topology.kubernetes.io/zone: c}}
status: {capacity: {cpu: 4, memory: 16Gi, pods: 110}}
---
apiVersion: v1
kind: Pod
metadata:
  name: etcd-0
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: etcd, uid: etcd, controller: true}]
  annotations: {moorage.dev/ha: quorum, moorage.dev/ha-replicas: "3", moorage.dev/ha-topology-key: topology.kubernetes.io/zone}
spec: {schedulerName: moorage, nodeName: a1, containers: [{name: etcd}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: etcd-1
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: etcd, uid: etcd, controller: true}]
  annotations: {moorage.dev/ha: quorum, moorage.dev/ha-replicas: "3", moorage.dev/ha-topology-key: topology.kubernetes.io/zone}
spec: {schedulerName: moorage, nodeName: a1, containers: [{name: etcd}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: etcd-2
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: etcd, uid: etcd, controller: true}]
  annotations: {moorage.dev/ha: quorum, moorage.dev/ha-replicas: "3", moorage.dev/ha-topology-key: topology.kubernetes.io/zone}
spec: {schedulerName: moorage, nodeName: b1, containers: [{name: etcd}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-x
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec: {nodeName: b1, containers: [{name: web}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-y
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]
spec: {nodeName: b1, containers: [{name: web}]}
