# Each alert fires for its cause, and stays quiet for the harmless case nearest to it.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: a restart is not an outage
    interval: 1m
    input_series:
      - { series: 'up{job="dvgate", instance="a"}', values: 1 0 0 1 1 0x5 }
    alert_rule_test:
      - { alertname: DvgateDown, eval_time: 2m }
      - alertname: DvgateDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: dvgate, instance: a }
            exp_annotations: { summary: The gateway cannot be scraped. }

  - name: a target that has vanished is an outage
    interval: 1m
    alert_rule_test:
      - alertname: DvgateDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: dvgate }
            exp_annotations: { summary: The gateway cannot be scraped. }

  - name: credentials
    interval: 1m
    input_series:
      - { series: 'dvgate_credential_state{pool="crm", credential="app1", state="out"}', values: 0 1x10 }
      - { series: 'dvgate_credential_state{pool="crm", credential="app2", state="out"}', values: 0 1 1 0x8 }
      - { series: 'dvgate_credential_state{pool="crm", credential="app2", state="ready"}', values: 1 0 0 1x8 }
      - { series: 'dvgate_pool_slots{pool="crm"}', values: 104 0 0 52x8 }
      - { series: 'dvgate_pool_slots{pool="erp"}', values: 1 0x10 }
    alert_rule_test:
      - { alertname: DvgateCredentialOut, eval_time: 2m }
      - alertname: DvgateCredentialOut
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, pool: crm, credential: app1 }
            exp_annotations: { summary: app1 of crm cannot sign in. }
      - { alertname: DvgatePoolUnusable, eval_time: 2m }
      - alertname: DvgatePoolUnusable
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, pool: erp }
            exp_annotations: { summary: No credential of erp can take a call. }

  - name: only interactive waits saturate a pool
    interval: 1m
    input_series:
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="crm", priority="interactive", le="1.0"}', values: 0+90x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="crm", priority="interactive", le="5.0"}', values: 0+100x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="crm", priority="interactive", le="+Inf"}', values: 0+100x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="hr", priority="interactive", le="1.0"}', values: 0+97x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="hr", priority="interactive", le="5.0"}', values: 0+100x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="hr", priority="interactive", le="+Inf"}', values: 0+100x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="hr", priority="bulk", le="1.0"}', values: 0x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="hr", priority="bulk", le="5.0"}', values: 0+900x20 }
      - { series: 'dvgate_queue_wait_seconds_bucket{pool="hr", priority="bulk", le="+Inf"}', values: 0+900x20 }
    alert_rule_test:
      - { alertname: DvgatePoolSaturated, eval_time: 8m }
      - alertname: DvgatePoolSaturated
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, pool: crm }
            exp_annotations: { summary: Over 5% of interactive calls to crm wait more than a second. }

  - name: one 429 that teaches a limit is not throttling
    interval: 1m
    input_series:
      - { series: 'dvgate_throttles_total{pool="crm", credential="app1", limit="requests"}', values: 0+1x20 }
      - { series: 'dvgate_throttles_total{pool="crm", credential="app1", limit="concurrency"}', values: 0x10 1x10 }
    alert_rule_test:
      - alertname: DvgateThrottled
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, pool: crm, limit: requests }
            exp_annotations: { summary: crm keeps drawing 429s (requests). }

  - name: a long job that moves is not stuck
    interval: 1m
    input_series:
      - { series: 'dvgate_oldest_job_age_seconds{pool="crm"}', values: 0+60x30 }
      - { series: 'dvgate_job_items_total{pool="crm", state="succeeded"}', values: 0+5x30 }
      - { series: 'dvgate_oldest_job_age_seconds{pool="erp"}', values: 0+60x30 }
      - { series: 'dvgate_job_items_total{pool="erp", state="succeeded"}', values: 7x30 }
      - { series: 'dvgate_oldest_job_age_seconds{pool="idle"}', values: 0x30 }
    alert_rule_test:
      - { alertname: DvgateJobsStuck, eval_time: 14m }
      - alertname: DvgateJobsStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, pool: erp }
            exp_annotations: { summary: "Jobs wait on erp, and no item has ended for 15 minutes." }

  - name: the first unknown outcome counts, and so does a later one
    interval: 1m
    input_series:
      - { series: 'dvgate_requests_total{pool="crm", caller="a", status="424"}', values: _x20 1x40 }
      - { series: 'dvgate_job_items_total{pool="erp", state="unknown"}', values: 3x20 4x40 }
      - { series: 'dvgate_job_items_total{pool="hr", state="unknown"}', values: _x20 0x40 }
    alert_rule_test:
      - alertname: DvgateOutcomeUnknown
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, pool: crm }
            exp_annotations: { summary: A write to crm may or may not have happened. }
          - exp_labels: { severity: warning, pool: erp }
            exp_annotations: { summary: A write to erp may or may not have happened. }
      - { alertname: DvgateOutcomeUnknown, eval_time: 50m }

  - name: the store and reloads
    interval: 1m
    input_series:
      - { series: 'dvgate_store_up{instance="a"}', values: 1 0 1 0x5 }
      - { series: 'dvgate_config_last_reload_successful{instance="a"}', values: 1 0 1 0x5 }
    alert_rule_test:
      - { alertname: DvgateStoreDown, eval_time: 1m }
      - alertname: DvgateStoreDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a cannot use the job store. }
      - { alertname: DvgateReloadFailed, eval_time: 1m }
      - alertname: DvgateReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a runs on old settings and would not survive a restart. }

  - name: secrets and certificates that end
    interval: 1m
    input_series:
      # 30 days and 10 minutes after the test's clock starts.
      - { series: 'dvgate_expiry_timestamp_seconds{pool="crm", credential="app1"}', values: 2592600x20 }
      - { series: dvgate_expiry_timestamp_seconds, values: 2592600x20 }
    alert_rule_test:
      - { alertname: DvgateExpiring, eval_time: 5m }
      - alertname: DvgateExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, pool: crm, credential: app1 }
            exp_annotations: { summary: The secret or certificate of app1 ends within 30 days. }
          - exp_labels: { severity: warning }
            exp_annotations: { summary: The secret or certificate of the listener ends within 30 days. }
