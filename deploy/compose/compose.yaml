# The gateway on SQLite, with Prometheus and Grafana. Every port is published on loopback only.
services:
  dvgate:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    # Longer than drain_timeout.
    stop_grace_period: 130s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      APP1_SECRET: ${APP1_SECRET:?copy env.example to .env and fill it in}
      APP2_SECRET: ${APP2_SECRET:?copy env.example to .env and fill it in}
      CALLER_KEY: ${CALLER_KEY:?copy env.example to .env and fill it in}
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9090:9090
    volumes:
      # The folder, because a mounted file does not follow an editor that replaces it.
      - ./config:/etc/dvgate:ro
      - jobs:/var/lib/dvgate
      # Large request bodies spill here, so it is disk and not tmpfs.
      - spill:/tmp

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9091:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?copy env.example to .env and fill it in}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dvgate.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/dvgate.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/dvgate.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/dvgate.json:ro
      - grafana:/var/lib/grafana

volumes:
  jobs:
  spill:
  prometheus:
  grafana:
