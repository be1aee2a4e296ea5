apiVersion: 1
providers:
  - name: evenrank
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
