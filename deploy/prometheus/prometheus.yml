global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# The dashboards go by metric names alone. Two alerts go by these job names.
scrape_configs:
  - job_name: newkind-serve
    static_configs:
      - targets: ["serve:3000"]

  # Train with --set train.metrics_port=9400 --set train.metrics_host=0.0.0.0
  - job_name: newkind-train
    static_configs:
      - targets: ["host.docker.internal:9400"]
