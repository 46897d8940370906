apiVersion: 1
providers:
  - name: streamer
    options: {path: /dashboards}
