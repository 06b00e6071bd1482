# The highest that is not the system's: some providers ration system-cluster-critical outside kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: moorage
value: 1000000000
description: For the Moorage scheduler's own pods.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: moorage
  namespace: moorage-system
spec:
  replicas: 2
  # An old pod goes only once a new one has loaded the cluster and stayed up.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorage}
    spec:
      serviceAccountName: moorage
      priorityClassName: moorage
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # Bindings get 15 s to settle, and other writes 5 s.
      nodeSelector: {kubernetes.io/os: linux}
      # Preferences, so that a cluster of one node or zone can run and upgrade it.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: moorage}
          matchLabelKeys: [pod-template-hash]
      # Not a second constraint: with that, nodes that have no zone would not be spread over at all.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: moorage}
                matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: moorage
          image: moorage:0.1.0
          args:
            - run
            - --config=/etc/moorage/config.yaml
            - --default-lease-name=moorage  # The Role allows no other, whatever an overlay's config.yaml names its profiles.
            - --listen=:10251
            - --webhook-listen=:10250  # Private GKE clusters let the control plane reach only this port and 443.
            - --webhook-cert-dir=/etc/moorage-webhook
          ports:
            - {name: http, containerPort: 10251}
            - {name: webhook, containerPort: 10250}
          lifecycle:
            preStop: {sleep: {seconds: 3}}  # Until the Service has stopped sending it reviews.
          # No CPU limit: a throttled leader could miss its renewals.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/moorage, readOnly: true}
            - {name: certificate, mountPath: /etc/moorage-webhook, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: moorage-config}
        - name: certificate
          secret: {secretName: moorage-webhook, optional: true}
        # In memory, so that keys stay off the disk and Cluster Autoscaler may still move the pod.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: moorage
  namespace: moorage-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # A broken replica must not block a drain.
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
