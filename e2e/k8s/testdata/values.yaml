image: {repository: images.test/llm-sandbox, tag: 1.0.0, pullPolicy: Never}
cluster:
  podCIDRs: [203.0.113.0/25]
  serviceCIDRs: [198.51.100.0/24]
  # This leaves out the node itself, which the chart must add.
  nodeCIDRs: [192.0.2.0/31]
resources: {cpu: 400m, memory: 1000Mi}
storage: {size: 5Gi}
nodeSelector: {sandboxes: "yes"}
tolerations: [{key: dedicated, value: sandboxes, effect: NoSchedule}]
drainSeconds: 600
sandboxImages:
  allowed: [example.com/bare:1]
  pullSecret: registry
# Emulated, pandas would take minutes to import, and a fork bomb as long to fill the table. The upgrade turns the pool on.
settings:
  SANDBOX_POOL_SIZE: 0
  SANDBOX_PYTHON_PRELOAD: json
  SANDBOX_MAX_PIDS: 32
extraEnv: [{name: SSL_CERT_FILE, value: /registry/ca.crt}]
extraVolumes: [{name: authority, configMap: {name: registry}}]
extraVolumeMounts: [{name: authority, mountPath: /registry}]
