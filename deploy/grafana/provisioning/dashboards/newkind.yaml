apiVersion: 1
providers:
  - name: newkind
    type: file
    options: {path: /etc/grafana/dashboards}
