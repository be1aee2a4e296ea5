# For `promtool test rules`. In each case the job `evenrank` has the fault, and the others must stay quiet.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a replica that fails its scrapes or leaves DNS
    interval: 1m
    input_series:
      - { series: 'up{job="evenrank", instance="failing"}', values: 1x10 0x10 }
      - { series: 'up{job="evenrank", instance="gone"}', values: 1x10 stale }
      - { series: 'up{job="evenrank", instance="restarted"}', values: 1x14 0 1x5 }
      - { series: 'up{job="evenrank-simulation", instance="finished"}', values: 1x10 stale }
    alert_rule_test:
      - { eval_time: 10m, alertname: EvenrankDown }
      - eval_time: 15m
        alertname: EvenrankDown
        exp_alerts:
          - exp_labels: { job: evenrank, instance: failing, severity: page }
            exp_annotations: { summary: "failing does not answer scrapes: it is down, or the read key is wrong" }
          - exp_labels: { job: evenrank, instance: gone, severity: page }
            exp_annotations: { summary: "gone does not answer scrapes: it is down, or the read key is wrong" }

  - name: errors count, but not callers' mistakes, and probes do not dilute them
    interval: 1m
    input_series:
      - { series: 'evenrank_requests_total{job="evenrank", route="/events", status="200"}', values: 0+95x20 }
      - { series: 'evenrank_requests_total{job="evenrank", route="/events", status="503"}', values: 0+5x20 }
      - { series: 'evenrank_requests_total{job="evenrank", route="other", status="200"}', values: 0+9000x20 }
      - { series: 'evenrank_requests_total{job="well", route="/events", status="200"}', values: 0+500x20 }
      - { series: 'evenrank_requests_total{job="well", route="/events", status="422"}', values: 0+500x20 }
      - { series: 'evenrank_requests_total{job="well", route="/events", status="500"}', values: 0+5x20 }
    alert_rule_test:
      - { eval_time: 4m, alertname: EvenrankErrors }
      - eval_time: 15m
        alertname: EvenrankErrors
        exp_alerts:
          - exp_labels: { job: evenrank, severity: page }
            exp_annotations: { summary: 5% of requests get a 5xx }

  - name: one slow list in 50, against one in 500
    interval: 1m
    input_series:
      - { series: 'evenrank_request_seconds_bucket{job="evenrank", route="/related-items", le="0.1"}', values: 0+490x20 }
      - { series: 'evenrank_request_seconds_bucket{job="evenrank", route="/related-items", le="1"}', values: 0+500x20 }
      - { series: 'evenrank_request_seconds_bucket{job="evenrank", route="/related-items", le="+Inf"}', values: 0+500x20 }
      - { series: 'evenrank_request_seconds_bucket{job="well", route="/related-items", le="0.1"}', values: 0+499x20 }
      - { series: 'evenrank_request_seconds_bucket{job="well", route="/related-items", le="1"}', values: 0+500x20 }
      - { series: 'evenrank_request_seconds_bucket{job="well", route="/related-items", le="+Inf"}', values: 0+500x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: EvenrankSlow
        exp_alerts:
          - exp_labels: { job: evenrank, severity: page }
            exp_annotations: { summary: The slowest 1% of lists take over 100 ms }

  - name: degraded lists
    interval: 1m
    input_series:
      - { series: 'evenrank_lists_total{job="evenrank", policy="inclusive"}', values: 0+100x30 }
      - { series: 'evenrank_lists_degraded_total{job="evenrank", policy="inclusive"}', values: 0x10 50+50x19 }
      - { series: 'evenrank_lists_total{job="well", policy="inclusive"}', values: 0+1000x30 }
      - { series: 'evenrank_lists_degraded_total{job="well", policy="inclusive"}', values: 0+1x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: EvenrankDegraded }
      - eval_time: 25m
        alertname: EvenrankDegraded
        exp_alerts:
          - exp_labels: { job: evenrank, severity: page }
            exp_annotations: { summary: 50% of lists are served without the store or a shard }

  - name: Div@k falls from 0.9 to 0.7, and not for the control, a steady low level or thin traffic
    interval: 1m
    input_series:
      - { series: 'evenrank_lists_total{job="evenrank", policy="inclusive"}', values: 0+100x360 }
      - { series: 'evenrank_lists_all_tones_total{job="evenrank", policy="inclusive"}', values: 0+90x300 27070+70x59 }
      - { series: 'evenrank_lists_total{job="evenrank", policy="utility"}', values: 0+100x360 }
      - { series: 'evenrank_lists_all_tones_total{job="evenrank", policy="utility"}', values: 0+20x300 6000x59 }
      - { series: 'evenrank_lists_total{job="low", policy="inclusive"}', values: 0+100x360 }
      - { series: 'evenrank_lists_all_tones_total{job="low", policy="inclusive"}', values: 0+40x360 }
      - { series: 'evenrank_lists_total{job="thin", policy="inclusive"}', values: 0+1x360 }
      - { series: 'evenrank_lists_all_tones_total{job="thin", policy="inclusive"}', values: 0+1x300 300x59 }
    alert_rule_test:
      - { eval_time: 5h, alertname: EvenrankDivAtKFell }
      - eval_time: 6h
        alertname: EvenrankDivAtKFell
        exp_alerts:
          - exp_labels: { job: evenrank, policy: inclusive, severity: ticket }
            exp_annotations: { summary: "Div@k of inclusive is more than 0.05 below the last day's" }

  - name: first-screen coverage falls while Div@k holds, and not for the control, a steady low level or thin traffic
    interval: 1m
    input_series:
      - { series: 'evenrank_first_screens_total{job="evenrank", policy="inclusive"}', values: 0+100x360 }
      - { series: 'evenrank_first_screens_all_tones_total{job="evenrank", policy="inclusive"}', values: 0+90x300 27070+70x59 }
      - { series: 'evenrank_first_screens_total{job="evenrank", policy="utility"}', values: 0+100x360 }
      - { series: 'evenrank_first_screens_all_tones_total{job="evenrank", policy="utility"}', values: 0+20x300 6000x59 }
      - { series: 'evenrank_first_screens_total{job="low", policy="inclusive"}', values: 0+100x360 }
      - { series: 'evenrank_first_screens_all_tones_total{job="low", policy="inclusive"}', values: 0+40x360 }
      - { series: 'evenrank_first_screens_total{job="thin", policy="inclusive"}', values: 0+1x360 }
      - { series: 'evenrank_first_screens_all_tones_total{job="thin", policy="inclusive"}', values: 0+1x300 300x59 }
      - { series: 'evenrank_lists_total{job="evenrank", policy="inclusive"}', values: 0+100x360 }
      - { series: 'evenrank_lists_all_tones_total{job="evenrank", policy="inclusive"}', values: 0+90x360 }
    alert_rule_test:
      - { eval_time: 6h, alertname: EvenrankDivAtKFell }
      - { eval_time: 5h, alertname: EvenrankFirstScreenFell }
      - eval_time: 6h
        alertname: EvenrankFirstScreenFell
        exp_alerts:
          - exp_labels: { job: evenrank, policy: inclusive, severity: ticket }
            exp_annotations: { summary: "First-screen coverage of inclusive is more than 0.05 below the last day's" }

  - name: the Gini rises from 0.4 to 0.55, and not for a fall or the first counts
    interval: 1m
    input_series:
      - { series: 'evenrank_gini{job="evenrank", of="impressions"}', values: 0.4x300 0.55x89 }
      - { series: 'evenrank_gini{job="falling", of="impressions"}', values: 0.6x300 0.4x89 }
      - { series: 'evenrank_gini{job="new", of="saves"}', values: 0x300 0.9x89 }
    alert_rule_test:
      - { eval_time: 5h30m, alertname: EvenrankGiniRose }
      - eval_time: 6h30m
        alertname: EvenrankGiniRose
        exp_alerts:
          - exp_labels: { job: evenrank, of: impressions, severity: ticket }
            exp_annotations: { summary: "The Gini of impressions is more than 0.05 above the last day's mean" }
