# promtool test rules alerts.test.yml
# Each rule is quiet at first, and for node b throughout.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="sord", instance="a"}'
        values: 1 0x10
      - series: 'up{job="sord", instance="b"}'
        values: 1 0 0 1x8
    alert_rule_test:
      - { alertname: SordNodeDown, eval_time: 4m, exp_alerts: [] }
      - alertname: SordNodeDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, job: sord, instance: a }
            exp_annotations:
              summary: a has not answered for five minutes.

  - interval: 1m
    input_series:
      - series: 'sord_neighbours{instance="a", kind="near"}'
        values: 3 0x10
      - series: 'sord_neighbours{instance="a", kind="suspect"}'
        values: 0 3x10
      - series: 'sord_known_nodes{instance="a"}'
        values: 3x11
      - series: 'sord_neighbours{instance="b", kind="near"}'
        values: 0x11
      - series: 'sord_known_nodes{instance="b"}'
        values: 0x11
    alert_rule_test:
      - { alertname: SordNodeAlone, eval_time: 4m, exp_alerts: [] }
      - alertname: SordNodeAlone
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a can reach no other node.

  - interval: 1m
    input_series:
      - series: 'sord_ledger_backlog_records{instance="a"}'
        values: 0+3x90
      - series: 'sord_ledger_backlog_records{instance="b"}'
        values: 9000-100x89
    alert_rule_test:
      - { alertname: SordLedgerBacklog, eval_time: 40m, exp_alerts: [] }
      - alertname: SordLedgerBacklog
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The records of a are not reaching an aggregator.

  - interval: 1m
    input_series:
      - series: 'sord_calibration_jobs_total'
        values: 0+10x120
      - series: 'sord_calibration_expected_total'
        values: 0+9x120
      - series: 'sord_calibration_met_total'
        values: 0+9x60 545+5x59
    alert_rule_test:
      - { alertname: SordConfidenceTooHigh, eval_time: 60m, exp_alerts: [] }
      - alertname: SordConfidenceTooHigh
        eval_time: 120m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Deadlines are missed more often than bids have stated.

  - interval: 1m
    input_series:
      - series: 'sord_jobs_ended_total{instance="a", state="lost"}'
        values: 0x5 1x5
      - series: 'sord_jobs_ended_total{instance="b", state="failed"}'
        values: 0+1x11
    alert_rule_test:
      - { alertname: SordJobsLost, eval_time: 4m, exp_alerts: [] }
      - alertname: SordJobsLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, state: lost }
            exp_annotations:
              summary: Jobs that were submitted at a have been lost.

  - interval: 1m
    input_series:
      - series: 'sord_host_filesystem_available_bytes{instance="a"}'
        values: 50 4x20
      - series: 'sord_host_filesystem_size_bytes{instance="a"}'
        values: 100x21
      - series: 'sord_host_filesystem_available_bytes{instance="b"}'
        values: 6x21
      - series: 'sord_host_filesystem_size_bytes{instance="b"}'
        values: 100x21
    alert_rule_test:
      - { alertname: SordDiskLow, eval_time: 10m, exp_alerts: [] }
      - alertname: SordDiskLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Under 5% of the disk is free on a.

  - interval: 1m
    input_series:
      - series: 'sord_alerts_total{instance="a", kind="stall"}'
        values: 0x5 1x5
      - series: 'sord_alerts_total{instance="b", kind="stall"}'
        values: 2x11
    alert_rule_test:
      - { alertname: SordIntegrityAlert, eval_time: 4m, exp_alerts: [] }
      - alertname: SordIntegrityAlert
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: stall }
            exp_annotations:
              summary: a has flagged a job for stall; see `sord alerts`.
