# The chart adds its release's namespace to each selector of the job. A series that has a tenant's namespace would not
# match that, so it is selected through the tpuq_leader of its process.
groups:
  - name: tpuq
    rules:
      - alert: TpuqNoLeader
        expr: absent(tpuq_leader{job="tpuq"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No tpuq operator is leading, so no TPU is given back and no limit is enforced."
          runbook_url: "docs/alerts.md#tpuqnoleader"
      # Provisioning, which can hold up a deletion, has been reported to last over two hours.
      - alert: TpuqReleaseStuck
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="Releasing"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 3 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A request in {{ $labels.namespace }} should have been gone for three hours, and may still bill. See `kubectl get qr -n {{ $labels.namespace }} -o wide`."
          runbook_url: "docs/alerts.md#tpuqreleasestuck"
      - alert: TpuqOrphans
        expr: max by (project, zone, state) (tpuq_orphaned_requests{job="tpuq"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.zone }} in {{ $labels.project }} has {{ $labels.state }} requests that no object will give back. See `tpuq orphans`."
          runbook_url: "docs/alerts.md#tpuqorphans"
      - alert: TpuqIdle
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="Idle"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 2 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A TPU in {{ $labels.namespace }} has had no work for two hours, and bills. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqidle"
      - alert: TpuqOnDemandFallback
        expr: >-
          sum by (namespace) (tpuq_namespace_fallback_replicas
          and on (job, instance) tpuq_leader{job="tpuq"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replicas in {{ $labels.namespace }} pay the on-demand price, because no cheaper TPU came. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqondemandfallback"
      - alert: TpuqUnhealthy
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="Unhealthy"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 10 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A TPU in {{ $labels.namespace }} bills and cannot be used. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqunhealthy"
      - alert: TpuqRunSilent
        expr: >-
          sum by (namespace) (tpuq_problems{problem="Silent"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A worker in {{ $labels.namespace }} does not report on its script, so its TPU is kept and bills. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqrunsilent"
      # A Run counts as quiet after the first 30 minutes.
      - alert: TpuqRunQuiet
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="Quiet"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 25 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A script in {{ $labels.namespace }} has printed nothing for an hour, and its TPU bills. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqrunquiet"
      # A script that fails, and work that someone has stopped, are their owner's business. UpdateFailed is TpuqRolloutStuck.
      - alert: TpuqBlocked
        expr: >-
          sum by (namespace, reason) (tpuq_problems{problem="Blocked",
          reason!~"RunFailed|SetupFailed|MaxFailures|Cancelled|EarlierScript|Suspended|UpdateFailed"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "An object in {{ $labels.namespace }} needs a person: {{ $labels.reason }}. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqblocked"
      - alert: TpuqLongWait
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="Waiting"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 24 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A request in {{ $labels.namespace }} has waited for a day. See `tpuq status -n {{ $labels.namespace }}`, and the same with --zones."
          runbook_url: "docs/alerts.md#tpuqlongwait"
      - alert: TpuqSetBelowReplicas
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="BelowReplicas"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 3 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A set in {{ $labels.namespace }} has lacked replicas for three hours. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqsetbelowreplicas"
      - alert: TpuqRolloutStuck
        expr: >-
          max by (namespace) (tpuq_oldest_age_seconds{state="Updating"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 6 * 3600
          or sum by (namespace) (tpuq_problems{problem="Blocked", reason="UpdateFailed"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A rollout in {{ $labels.namespace }} has failed, or has been at one replica for six hours. See `tpuq status -n {{ $labels.namespace }}`."
          runbook_url: "docs/alerts.md#tpuqrolloutstuck"
      - alert: TpuqBucketUnusable
        expr: >-
          sum by (namespace, reason) (tpuq_problems{problem="BucketUnusable"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Runs in {{ $labels.namespace }} cannot use the bucket: {{ $labels.reason }}. See their condition BucketUsable."
          runbook_url: "docs/alerts.md#tpuqbucketunusable"
      - alert: TpuqNotSynced
        expr: >-
          sum by (namespace) (tpuq_problems{problem="NotSynced"}
          and on (job, instance) tpuq_leader{job="tpuq"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Google cannot be read for objects in {{ $labels.namespace }}, so they and their sets may look Ready and not be."
          runbook_url: "docs/alerts.md#tpuqnotsynced"
      - alert: TpuqZoneUnreadable
        expr: max by (project, zone) (tpuq_zone_read_age_seconds{job="tpuq"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.zone }} in {{ $labels.project }} cannot be listed, so status there is out of date."
          runbook_url: "docs/alerts.md#tpuqzoneunreadable"
      - alert: TpuqReconcileErrors
        expr: sum by (kind) (rate(tpuq_reconcile_errors_total{job="tpuq"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Reconciles of {{ $labels.kind }} keep failing. See the operator's log."
          runbook_url: "docs/alerts.md#tpuqreconcileerrors"
