# A pool of three working nodes and a founder, scraped by Prometheus.
name: sord

x-agent: &agent
  image: sord
  build: { context: ../.., dockerfile: deploy/container/Containerfile }
  init: true
  healthcheck: { test: [CMD, sord, status], interval: 5s }

services:
  founder:
    <<: *agent
    command: [agent, --name, founder, --cores, "0", --http, "0.0.0.0:7674"]
    restart: unless-stopped
    ports: ["127.0.0.1:7674:7674", "127.0.0.1:9090:9090"]
    volumes: ["founder:/var/lib/sord"]

  invitation:
    <<: *agent
    entrypoint: [sh, -c, "umask 077 && sord invite >/var/lib/sord-invitation/token"]
    healthcheck: { disable: true }
    volumes: ["founder:/var/lib/sord", "invitation:/var/lib/sord-invitation"]
    depends_on: { founder: { condition: service_healthy } }

  node:
    <<: *agent
    command: [agent, --join-file, /var/lib/sord-invitation/token, --peer, founder]
    restart: unless-stopped
    deploy: { replicas: 3 }
    cpus: 1
    # The agent is not root. It confines each job in a user namespace, which these let it make.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    volumes: ["invitation:/var/lib/sord-invitation:ro"]
    depends_on: { invitation: { condition: service_completed_successfully } }

  prometheus:
    image: prom/prometheus
    restart: unless-stopped
    network_mode: service:founder
    volumes:
      - ../prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../alerts.yml:/etc/prometheus/alerts.yml:ro

volumes:
  founder:
  invitation:
