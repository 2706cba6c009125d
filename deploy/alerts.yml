groups:
  - name: sord
    rules:
      - alert: SordNodeDown
        expr: up{job="sord"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not answered for five minutes."

      - alert: SordNodeAlone
        expr: >
          sum without (kind) (sord_neighbours{kind!="suspect"}) == 0
          and sord_known_nodes > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can reach no other node."

      - alert: SordLedgerBacklog
        expr: min_over_time(sord_ledger_backlog_records[30m]) > 0 and delta(sord_ledger_backlog_records[30m]) >= 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The records of {{ $labels.instance }} are not reaching an aggregator."

      # More misses than were stated, by three points of the jobs and by three standard errors.
      - alert: SordConfidenceTooHigh
        expr: >
          sum(increase(sord_calibration_expected_total[6h])) - sum(increase(sord_calibration_met_total[6h]))
          > 0.03 * sum(increase(sord_calibration_jobs_total[6h]))
          + 3 * sqrt(1 + sum(increase(sord_calibration_jobs_total[6h])) - sum(increase(sord_calibration_expected_total[6h])))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Deadlines are missed more often than bids have stated.

      - alert: SordJobsLost
        expr: increase(sord_jobs_ended_total{state="lost"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Jobs that were submitted at {{ $labels.instance }} have been lost."

      - alert: SordDiskLow
        expr: sord_host_filesystem_available_bytes / sord_host_filesystem_size_bytes < 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Under 5% of the disk is free on {{ $labels.instance }}."

      - alert: SordIntegrityAlert
        expr: increase(sord_alerts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has flagged a job for {{ $labels.kind }}; see `sord alerts`."
