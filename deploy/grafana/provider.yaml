apiVersion: 1
providers:
  - name: dvgate
    type: file
    options:
      path: /etc/grafana/dashboards
