# A pool of three working nodes and a founder, scraped by Prometheus.
name: sord

x-agent: &agent
  image: sord
  pull_policy: never
  init: true

x-node: &node
  <<: *agent
  command: [agent, --join-file, /var/lib/sord-invitation/token, --peer, founder]
  restart: unless-stopped
  cpus: 1
  # The agent is not root. It confines each job in a user namespace, which these let it make.
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
  depends_on: { invitation: { condition: service_completed_successfully } }

services:
  founder:
    <<: *agent
    build: { context: ../.., dockerfile: deploy/container/Containerfile }
    hostname: founder
    command: [agent, --cores, "0", --http, "0.0.0.0:7674"]
    restart: unless-stopped
    healthcheck: { test: [CMD, sord, status], interval: 5s }
    ports: ["127.0.0.1:7674:7674"]
    volumes: ["founder:/var/lib/sord"]

  invitation:
    <<: *agent
    entrypoint: [sh, -c, "umask 077 && sord invite >/var/lib/sord-invitation/token"]
    volumes: ["founder:/var/lib/sord", "invitation:/var/lib/sord-invitation"]
    depends_on: { founder: { condition: service_healthy } }

  node-1:
    <<: *node
    hostname: node-1
    volumes: ["node-1:/var/lib/sord", "invitation:/var/lib/sord-invitation:ro"]

  node-2:
    <<: *node
    hostname: node-2
    volumes: ["node-2:/var/lib/sord", "invitation:/var/lib/sord-invitation:ro"]

  node-3:
    <<: *node
    hostname: node-3
    volumes: ["node-3:/var/lib/sord", "invitation:/var/lib/sord-invitation:ro"]

  prometheus:
    image: prom/prometheus
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    configs: [{ source: prometheus, target: /etc/prometheus/prometheus.yml }]
    volumes: ["../alerts.yml:/etc/prometheus/alerts.yml:ro", "prometheus:/prometheus"]

configs:
  prometheus:
    content: |
      global: { scrape_interval: 15s, evaluation_interval: 15s }
      rule_files: [alerts.yml]
      scrape_configs:
        - job_name: sord
          http_sd_configs: [{ url: "http://founder:7674/sd", refresh_interval: 15s }]

volumes: { founder: {}, invitation: {}, node-1: {}, node-2: {}, node-3: {}, prometheus: {} }
