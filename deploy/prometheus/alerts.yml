# A standby gives the same figures as the active service, so each rule takes the maximum. Use one job for each home.
# For each of these alerts, `streamer health` says what to do.
groups:
  - name: streamer
    rules:
      - alert: StreamerNotRunning
        expr: >-
          max by (job) (max_over_time(streamer_service_active[1d])) unless max by (job) (streamer_service_active) == 1
          or absent(streamer_service_active)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No service runs the pipelines."}
      - alert: StreamTableStale
        expr: max by (job, table) (streamer_table_stale) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.table }} is further behind than its schedule allows."}
      - alert: StreamTableFailing
        expr: max by (job, table) (streamer_table_consecutive_errors) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The refreshes of {{ $labels.table }} fail."}
      - alert: StreamTableSuspended
        expr: max by (job, table) (streamer_table_suspended) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.table }} is suspended."}
      - alert: StreamTableFuseBlown
        expr: max by (job, table) (streamer_table_fuse_blown) == 1
        labels: {severity: critical}
        annotations: {summary: "The fuse of {{ $labels.table }} has blown."}
      - alert: StreamTableRebuildWaiting
        expr: max by (job, table) (streamer_table_rebuild_waiting) == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.table }} waits for approval of a rebuild."}
      - alert: StreamTableFallingBehind
        expr: max by (job, table) (streamer_table_backoff) >= 8 and on (job, table) streamer_table_stale == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The refreshes of {{ $labels.table }} take far longer than its interval."}
      - alert: StreamTableBacklog
        expr: max by (job, table, source) (streamer_table_pending_rows) > 1000000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.table }} has over a million rows of {{ $labels.source }} to apply."}
      - alert: StreamerSourceFailing
        expr: max by (job, source) (streamer_source_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The source {{ $labels.source }} has stopped."}
      - alert: StreamerSourceLagging
        expr: max by (job, source) (streamer_source_lag_messages) > 1000000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.source }} has over a million messages to read."}
      - alert: StreamerWatermarkStuck
        expr: max by (job, group) (streamer_watermark_stuck) == 1
        labels: {severity: warning}
        annotations: {summary: "A watermark of {{ $labels.group }} is stuck."}
      - alert: StreamerPublicationFailing
        expr: max by (job, table, topic) (streamer_publication_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.table }} does not reach {{ $labels.topic }}."}
      - alert: StreamerAlertsUndelivered
        expr: max by (job, receiver) (streamer_alert_delivery_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Alerts do not reach the {{ $labels.receiver }} receiver."}
