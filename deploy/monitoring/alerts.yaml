# Prometheus rules for a hub that is scraped as the job towline-hub. Every replica gives the fleet's
# figures, so those go through max. docs/troubleshooting.md says what to do about each.
groups:
  - name: towline-hub
    rules:
      - alert: TowlineHubDown
        expr: absent(up{job="towline-hub"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the hub answers.
          description: Clusters keep their workloads and repair drift, but nothing can be changed, and kubectl does not get through.
      - alert: TowlineDatabaseUnreachable
        expr: towline_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database."
          description: Its log has the database's own words.
      - alert: TowlineDiskFull
        expr: increase(towline_store_transactions_total{outcome="full"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The database's disk is full.
          description: Writes, reports and new links are refused until there is room.
      - alert: TowlineAuditLogStalled
        expr: towline_audit_log_stalled_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log."
          description: The records wait in the database until they are trimmed.
      - alert: TowlineNotifierFailing
        expr: max by (notifier) (towline_notifier_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The notifier {{ $labels.notifier }} cannot deliver its messages."
          description: "`towline get notifiers` has its last error. Up to 100 messages wait for it."
      - alert: TowlineWriterSaturated
        expr: sum(rate(towline_store_hold_seconds_sum[10m])) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hub's one write lock is held {{ $value | humanizePercentage }} of the time.
          description: Look for a slow disk, or for agents that flap. More replicas do not help.
      - alert: TowlineHubErrors
        expr: sum(rate(grpc_server_handled_total{job="towline-hub", grpc_code=~"Internal|Unknown|DataLoss"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep failing inside the hub.
          description: Its log has each of them as an error.
      - alert: TowlineCertificateExpiring
        expr: min by (certificate) (towline_certificate_expiry_timestamp_seconds{certificate=~"ca|https|connected_agents"}) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A certificate ({{ $labels.certificate }}) expires in {{ $value | humanizeDuration }}."
          description: Rotate the CA, replace the HTTPS certificate, or find the connected agent that does not renew.

  - name: towline-fleet
    rules:
      - alert: TowlineManyClustersOffline
        expr: |
          max(towline_clusters{state="offline"}) > 2
          and max(towline_clusters{state="offline"}) / sum(max by (state) (towline_clusters)) > 0.2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} clusters are offline, which is over a fifth of the fleet."
          description: That is more likely the way to the hub than the clusters.
      - alert: TowlineClusterOffline
        expr: max by (cluster) (towline_cluster_connected) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.cluster }} has been offline for an hour."
          description: It keeps what it has, and catches up when it is back.
      - alert: TowlineClustersNotReady
        expr: max(towline_clusters{state="not_ready"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents are connected, and cannot reach their own cluster's API."
          description: The dashboard lists them first, with the cause.
      - alert: TowlineRolloutStopped
        expr: max by (state) (towline_rollouts{state=~"failed|rolled_back|rollback_failed"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rollouts are {{ $labels.state }}."
          description: Apply a fix, or resume or undo the rollout.
      - alert: TowlineReleaseFailed
        expr: max by (distribution) (towline_distributions_unhealthy{state!~"waiting|progressing|paused"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The newest revision of {{ $labels.distribution }} has failed."
          description: "`towline rollout status {{ $labels.distribution }}` names the clusters, and says whether it was rolled back."
      - alert: TowlineDeliveriesStuck
        expr: max by (state) (towline_delivery_states{state=~"failed|held|drifted"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} deliveries are {{ $labels.state }}."
          description: Each distribution's page groups them by cause.
      - alert: TowlineFleetNotSynced
        expr: max by (state) (towline_syncs{state=~"stale|failed|differs|pending"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} syncs are in the state {{ $labels.state }}."
          description: The fleet is not as its repository says. `towline get syncs` has each one's error, and what differs.

  - name: towline-sync
    rules:
      # This one needs the syncs themselves to be scraped.
      - alert: TowlineSyncNotHeard
        expr: max by (sync) (towline_sync_failing) == 1 unless on (sync) towline_syncs_unsynced
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sync {{ $labels.sync }} fails, and the hub does not know it."
          description: It cannot reach the hub, or the hub refuses its token. Its log says which.
