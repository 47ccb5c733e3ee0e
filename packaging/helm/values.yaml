# docs/kubernetes.md explains these. The image and the cluster's three ranges have no default.

# The service image, from `make service-image`.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
# Names of Secrets with which the kubelet pulls it.
imagePullSecrets: []

# No session reaches these ranges or looks up this domain. Include the nodes' public addresses.
cluster:
  podCIDRs: []
  serviceCIDRs: []
  nodeCIDRs: []
  domain: cluster.local

# With the autoscaler, the least.
replicas: 2
# For each replica. The memory is shared by its sessions.
maxSessions: 24
resources:
  cpu: 4
  memory: 16Gi
# For each replica: images, sessions' disks, snapshots, and all its memory during an upgrade.
storage:
  size: 50Gi
  className: ""
  # What `helm uninstall` does to the volumes: Delete or Retain.
  whenUninstalled: Delete

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations:
  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  karpenter.sh/do-not-disrupt: "true"

auth:
  # What is empty here stays as the Secret has it. The first token is random. A second line holds the previous token.
  token: ""
  # The text of keys.json and of services.yaml. Give them with --set-file.
  keys: ""
  services: ""
  # In place of those three: a Secret of yours with the key token, and optionally keys.json and services.yaml.
  existingSecret: ""

# A pod is ready only once it has these.
sandboxImages:
  # Empty is the one inside the service image.
  default: ""
  allowed: []
  # The name of a Secret of type kubernetes.io/dockerconfigjson.
  pullSecret: ""

# Any other setting of docs/settings.md, by its name.
settings:
  SANDBOX_LOG_PAYLOADS: 0
  # The sessions' own addresses. They must lie outside the cluster's ranges.
  SANDBOX_NETWORK_SUBNET: 198.19.0.0/20
  # How long calls may go on when a pod is replaced. Its other sessions wait for as long.
  SANDBOX_STOP_SECONDS: 30

# After a scale-in, how long a replica's sessions may go on. Keep it at SANDBOX_MAX_SESSION_SECONDS or above.
drainSeconds: 3600
# What a pod has beyond that, to finish its calls and store its sessions.
hibernateSeconds: 600

service:
  type: ClusterIP
  port: 8900
  annotations: {}

# It needs an adapter that serves llm_sandbox_sessions as a custom metric of the pods.
autoscaling:
  enabled: false
  maxReplicas: 8
  # Of maxSessions.
  targetPercent: 70

podDisruptionBudget:
  enabled: true

# The namespace may have as many volumes, and so replicas, as replicas or autoscaling.maxReplicas, whichever is more.
quota:
  enabled: true
  # More limits, such as pods or limits.memory. One that is too low keeps a replaced pod from coming back.
  hard: {}

networkPolicy:
  enabled: true
  # Who may call the API, and who may read the metrics: entries of a NetworkPolicy's `from`.
  callers:
    - namespaceSelector:
        matchLabels:
          llm-sandbox/caller: "true"
  scrapers:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # The pods reach DNS, each other, the public internet, and the Kubernetes API at a node's address or a public one.
  # Add rules for an API elsewhere, a private registry or a private service.
  egress: []

# Admits no pod to the namespace but the chart's own.
admissionPolicy:
  enabled: true

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
