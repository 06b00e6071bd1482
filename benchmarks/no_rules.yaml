apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: moorage
    plugins:
      multiPoint:
        disabled:
          - name: AvoidFailingNodes
          - name: Gang
          - name: HighAvailability
          - name: PlacementTree
          - name: Rebalance
          - name: DeletionCosts
          - name: StableScheduling
