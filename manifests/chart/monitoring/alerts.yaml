# Critical means that pods are not being placed.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  namespace: moorage-system
spec:
  groups:
    - name: moorage
      rules:
        - alert: MoorageAbsent
          expr: absent(up{job="moorage", namespace="moorage-system"})
          for: 10m
          labels: {severity: critical}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageabsent
            summary: Prometheus finds no Moorage pod in {{ $labels.namespace }}.
        - alert: MoorageNoLeader
          expr: |
            count by (namespace) (up{job="moorage"})
            unless count by (namespace) (leader_election_master_status{job="moorage"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragenoleader
            summary: No replica in {{ $labels.namespace }} leads, so no pod is placed.
        - alert: MoorageStalled
          expr: |
            scheduler_pending_pods{job="moorage", queue="active"} > 0
            and on (namespace, pod) leader_election_master_status{job="moorage"} == 1
            and on (namespace, pod) sum by (namespace, pod) (rate(scheduler_schedule_attempts_total{job="moorage"}[2m])) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragestalled
            summary: "{{ $labels.pod }} leads and has pods queued, but finishes no attempt."
        # One broken pod is retried every 10 s, which is 0.1 a second and pages nobody.
        - alert: MoorageAttemptsFailing
          expr: |
            sum by (namespace) (rate(scheduler_schedule_attempts_total{job="moorage", result="error"}[5m])) > 0.5
            unless sum by (namespace) (rate(scheduler_schedule_attempts_total{job="moorage", result="scheduled"}[5m])) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageattemptsfailing
            summary: Attempts in {{ $labels.namespace }} end in errors, and none binds a pod.
        - alert: MoorageWatchFailing
          expr: max by (namespace, pod, kind) (moorage_watch_failing_seconds{job="moorage", kind=~"Pod|Node"}) > 30
          for: 2m
          labels: {severity: critical}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragewatchfailing
            summary: "{{ $labels.pod }} cannot watch {{ $labels.kind }} objects, so its view of the cluster is stale."
        - alert: MoorageKindUnavailable
          expr: max by (namespace, kind) (moorage_watch_failing_seconds{job="moorage", kind!~"Pod|Node"}) > 30
          for: 10m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragekindunavailable
            summary: Moorage in {{ $labels.namespace }} cannot list or watch {{ $labels.kind }} objects.
        # The second half lets off a lone costly pod that is retried now and then.
        - alert: MoorageSchedulingSlow
          expr: |
            histogram_quantile(0.9, sum by (namespace, le) (rate(scheduler_scheduling_algorithm_duration_seconds_bucket{job="moorage"}[10m]))) > 0.25
            and sum by (namespace) (rate(scheduler_scheduling_algorithm_duration_seconds_sum{job="moorage"}[10m])) > 0.05
          for: 15m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageschedulingslow
            summary: A tenth of the attempts in {{ $labels.namespace }} take {{ $value | humanizeDuration }} or more.
        - alert: MooragePluginDataStale
          expr: max by (namespace, plugin) (moorage_plugin_data_stale{job="moorage"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageplugindatastale
            summary: The plugin {{ $labels.plugin }} in {{ $labels.namespace }} has no fresh data.
        - alert: MoorageNoStandby
          expr: sum by (namespace) (up{job="moorage"}) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragenostandby
            summary: Only one replica in {{ $labels.namespace }} is up.
        - alert: MoorageRestarting
          expr: changes(process_start_time_seconds{job="moorage"}[1h]) > 2
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragerestarting
            summary: "{{ $labels.pod }} has restarted {{ $value }} times in an hour."
        - alert: MoorageRequestsFailing
          expr: |
            sum by (namespace) (rate(rest_client_requests_total{job="moorage", code=~"401|403|429|5..|<error>"}[5m]))
            / sum by (namespace) (rate(rest_client_requests_total{job="moorage"}[5m])) > 0.05
          for: 15m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragerequestsfailing
            summary: "{{ $value | humanizePercentage }} of the requests from {{ $labels.namespace }} to the API server fail."
        - alert: MoorageNodeOverfilled
          expr: sum by (namespace) (increase(moorage_node_overfills_total{job="moorage"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragenodeoverfilled
            summary: Moorage in {{ $labels.namespace }} and another scheduler filled the same room.
        # A take-over lets a few through, for less than the ten minutes.
        - alert: MoorageBindingsNotVetted
          expr: sum by (namespace) (increase(moorage_unreviewed_bindings_total{job="moorage"}[8m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#mooragebindingsnotvetted
            summary: Other schedulers bind pods without passing the webhook of Moorage in {{ $labels.namespace }}.
        - alert: MoorageUndecodableObjects
          expr: max by (namespace, kind) (moorage_unreadable_objects{job="moorage"}) > 0
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageundecodableobjects
            summary: Moorage in {{ $labels.namespace }} cannot read a {{ $labels.kind }}.
        - alert: MoorageAutoscalerWillNotHelp
          expr: max by (namespace) (moorage_pods_unseen_by_autoscalers{job="moorage"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageautoscalerwillnothelp
            summary: "{{ $value }} pods are held back only by rules that autoscalers do not know."
        - alert: MoorageWorkloadAtRisk
          expr: max by (namespace, kind) (moorage_findings{job="moorage", severity="critical"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            runbook_url: docs/operating/alerts.md#moorageworkloadatrisk
            summary: "{{ $value }} workloads have had the finding {{ $labels.kind }} for half an hour."
