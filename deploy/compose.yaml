# NEWKIND_TOKEN=... MODEL=$PWD/runs/demo/model docker compose --file deploy/compose.yaml up
# The service is on localhost:3000, Grafana on localhost:3001 and Prometheus on localhost:9090.
name: newkind

services:
  serve:
    image: newkind-serve
    build: {context: .., target: serve}
    ports: ["127.0.0.1:3000:3000"]
    environment:
      - NEWKIND_TOKEN=${NEWKIND_TOKEN:?set NEWKIND_TOKEN to the token that clients must send}
      - NEWKIND_PRECISION
      - NEWKIND_CAPTURE
    volumes:
      - type: bind
        source: ${MODEL:?set MODEL to the absolute path of a model folder}
        target: /model
        read_only: true
        bind: {create_host_path: false}
      - capture:/capture
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 45s  # requests in progress have 30 s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    extra_hosts: ["host.docker.internal:host-gateway"]  # a trainer on this machine
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3001:3000"]
    environment:
      # Anyone who reaches the port may look. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/serving.json
      # Grafana contacts nobody.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  capture:
  prometheus:
