# Every optional object, and each type of setting.
imagePullSecrets: [pull]
cluster:
  serviceCIDRs: [34.118.224.0/20, "fd00:10:96::/112"]
maxSessions: 40
drainSeconds: 7200
storage: {className: fast}
priorityClassName: high
podLabels: {team: agents}
auth: {keys: "{}", services: "# none"}
autoscaling: {enabled: true, maxReplicas: 12}
quota:
  hard: {limits.memory: 256Gi}
sandboxImages:
  allowed: ["python:3.13-slim", "node:24-slim"]
  pullSecret: pull
settings:
  SANDBOX_DENY_CIDRS: 203.0.113.0/24
  SANDBOX_DENY_DOMAINS: corp.example
  SANDBOX_MAX_OUTPUT_BYTES: 16777216
  SANDBOX_MAX_CPUS: 1.5
  SANDBOX_TEMPLATES: false
  SANDBOX_SHELL: $(NODE_ADDRESSES)
networkPolicy:
  egress:
    - to: [{ipBlock: {cidr: 10.9.0.0/24}}]
