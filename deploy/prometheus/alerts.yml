# docs/monitoring.md says what to do at each.
groups:
  - name: dvgate
    rules:
      - alert: DvgateDown
        expr: up{job="dvgate"} == 0 or absent(up{job="dvgate"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The gateway cannot be scraped.

      - alert: DvgatePoolUnusable
        expr: max by (pool) (dvgate_pool_slots) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No credential of {{ $labels.pool }} can take a call.

      - alert: DvgateCredentialOut
        expr: max by (pool, credential) (dvgate_credential_state{state="out"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.credential }} of {{ $labels.pool }} cannot sign in."

      # Bulk work is meant to fill the pool, so only people's waits count.
      - alert: DvgatePoolSaturated
        expr: |
          histogram_quantile(0.95, sum by (pool, le) (
            rate(dvgate_queue_wait_seconds_bucket{priority="interactive"}[5m])
          )) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of interactive calls to {{ $labels.pool }} wait more than a second.

      - alert: DvgateThrottled
        expr: sum by (pool, limit) (increase(dvgate_throttles_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pool }} keeps drawing 429s ({{ $labels.limit }})."

      # A long job is not stuck while items end.
      - alert: DvgateJobsStuck
        expr: |
          max by (pool) (dvgate_oldest_job_age_seconds) > 900
          unless sum by (pool) (increase(dvgate_job_items_total[15m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Jobs wait on {{ $labels.pool }}, and no item has ended for 15 minutes.

      # A series starts with its first event, which increase() does not see.
      - alert: DvgateOutcomeUnknown
        expr: |
          count by (pool) (
            increase(dvgate_requests_total{status="424"}[15m]) > 0
            or dvgate_requests_total{status="424"} > 0 unless dvgate_requests_total offset 15m
            or increase(dvgate_job_items_total{state="unknown"}[15m]) > 0
            or dvgate_job_items_total{state="unknown"} > 0 unless dvgate_job_items_total offset 15m
          )
        labels: { severity: warning }
        annotations:
          summary: A write to {{ $labels.pool }} may or may not have happened.

      - alert: DvgateStoreDown
        expr: dvgate_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use the job store."

      - alert: DvgateReloadFailed
        expr: dvgate_config_last_reload_successful == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs on old settings and would not survive a restart."

      - alert: DvgateExpiring
        expr: min by (pool, credential) (dvgate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: 'The secret or certificate of {{ or $labels.credential "the listener" }} ends within 30 days.'
