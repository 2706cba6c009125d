# Scrapes a whole pool through the agent on this machine. The other nodes need no flags.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: sord
    http_sd_configs:
      - url: http://127.0.0.1:7674/sd
        refresh_interval: 1m
    relabel_configs:
      # A node's own labels, such as site=paris, become label_site="paris".
      - action: labelmap
        regex: __meta_sord_(label_.+)
