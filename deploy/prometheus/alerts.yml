# Each alert compares one recorded series with a threshold. The dashboard draws the same series.
groups:
  - name: evenrank
    rules:
      - record: job:evenrank_errors:ratio5m
        expr: >
          sum by (job) (rate(evenrank_requests_total{route!="other", status=~"5.."}[5m]))
          / sum by (job) (rate(evenrank_requests_total{route!="other"}[5m]))
      - record: job:evenrank_list_seconds:p99_5m
        expr: >
          histogram_quantile(0.99,
            sum by (job, le) (rate(evenrank_request_seconds_bucket{route="/related-items"}[5m])))
      - record: job:evenrank_degraded:ratio5m
        expr: >
          sum by (job) (rate(evenrank_lists_degraded_total[5m])) / sum by (job) (rate(evenrank_lists_total[5m]))
      - record: job_policy:evenrank_div_at_first_screen:ratio30m
        expr: >
          sum by (job, policy) (rate(evenrank_first_screens_all_tones_total[30m]))
          / (sum by (job, policy) (rate(evenrank_first_screens_total[30m])) > 0)
      - record: job_policy:evenrank_div_at_first_screen:ratio1d
        expr: >
          sum by (job, policy) (rate(evenrank_first_screens_all_tones_total[1d]))
          / (sum by (job, policy) (rate(evenrank_first_screens_total[1d])) > 0)
      - record: job_policy:evenrank_div_at_k:ratio30m
        expr: >
          sum by (job, policy) (rate(evenrank_lists_all_tones_total[30m]))
          / (sum by (job, policy) (rate(evenrank_lists_total[30m])) > 0)
      - record: job_policy:evenrank_div_at_k:ratio1d
        expr: >
          sum by (job, policy) (rate(evenrank_lists_all_tones_total[1d]))
          / (sum by (job, policy) (rate(evenrank_lists_total[1d])) > 0)
      # Replicas share the counts, so they report the same Gini.
      - record: job_of:evenrank_gini:max
        expr: max by (job, of) (evenrank_gini)

      - alert: EvenrankDown
        # A stopped container leaves DNS, and so has no `up` at all.
        expr: max_over_time(up{job=~"evenrank|evenrank-cluster"}[1h]) unless up == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes: it is down, or the read key is wrong"
      - alert: EvenrankErrors
        expr: job:evenrank_errors:ratio5m > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx"
      - alert: EvenrankSlow
        expr: job:evenrank_list_seconds:p99_5m > 0.1
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "The slowest 1% of lists take over 100 ms"
      - alert: EvenrankDegraded
        expr: job:evenrank_degraded:ratio5m > 0.01
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanizePercentage }} of lists are served without the store or a shard"
      - alert: EvenrankDivAtKFell
        # With fewer lists, a fall of this size can be chance.
        expr: >
          job_policy:evenrank_div_at_k:ratio1d{policy!="utility"} - job_policy:evenrank_div_at_k:ratio30m > 0.05
          and sum by (job, policy) (increase(evenrank_lists_total[30m])) > 1000
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Div@k of {{ $labels.policy }} is more than 0.05 below the last day's"
      - alert: EvenrankFirstScreenFell
        # Tones that slip to the end of the list leave Div@k as it was.
        expr: >
          job_policy:evenrank_div_at_first_screen:ratio1d{policy!="utility"}
          - job_policy:evenrank_div_at_first_screen:ratio30m > 0.05
          and sum by (job, policy) (increase(evenrank_first_screens_total[30m])) > 1000
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "First-screen coverage of {{ $labels.policy }} is more than 0.05 below the last day's"
      - alert: EvenrankGiniRose
        # The Gini is 0 until something is counted, and that is no baseline.
        expr: job_of:evenrank_gini:max - avg_over_time((job_of:evenrank_gini:max > 0)[1d:]) > 0.05
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "The Gini of {{ $labels.of }} is more than 0.05 above the last day's mean"
