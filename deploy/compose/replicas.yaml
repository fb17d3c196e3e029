# Two replicas on PostgreSQL, with Prometheus and Grafana. Every port is published on loopback only.
services:
  dvgate:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    deploy:
      replicas: 2
    depends_on: [postgres]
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
      STORE: postgres://dvgate:${POSTGRES_PASSWORD:?copy env.example to .env and fill it in}@postgres/dvgate?sslmode=disable
    ports:
      - 127.0.0.1:8080-8081:8080
      - 127.0.0.1:9092-9093:9090
    volumes:
      # The folder, because a mounted file does not follow an editor that replaces it.
      - ./replicas:/etc/dvgate:ro
      # Large request bodies spill here, so it is disk and not tmpfs.
      - /tmp

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dvgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?copy env.example to .env and fill it in}
    volumes:
      - postgres:/var/lib/postgresql/data

  prometheus:
    extends: { file: compose.yaml, service: prometheus }

  grafana:
    extends: { file: compose.yaml, service: grafana }

volumes:
  postgres:
  prometheus:
  grafana:
