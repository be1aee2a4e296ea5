global:
  scrape_interval: 10s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: evenrank
    authorization:
      credentials_file: /keys/read
    # By DNS, so that a profile that was never started does not show as down.
    dns_sd_configs:
      - names: [evenrank, evenrank-2, evenrank-cluster, evenrank-simulation]
        type: A
        port: 8000
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: instance
      # Replicas share a job; the cluster and the simulation each have their own.
      - source_labels: [__meta_dns_name]
        regex: (.*?)(-\d+)?
        target_label: job
