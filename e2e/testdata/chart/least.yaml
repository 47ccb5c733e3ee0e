# The values that have no default.
image:
  repository: registry.example/llm-sandbox
  tag: "1.0"
cluster:
  podCIDRs: [10.244.0.0/16]
  serviceCIDRs: [10.96.0.0/12]
  nodeCIDRs: [10.0.0.0/16]
