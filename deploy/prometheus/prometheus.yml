global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dvgate
    # Compose gives the name an address for each replica.
    dns_sd_configs:
      - { names: [dvgate], type: A, port: 9090 }
