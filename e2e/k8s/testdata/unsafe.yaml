# Pods that the chart has not made.
apiVersion: v1
kind: Pod
metadata: {name: plain}
spec:
  restartPolicy: Never
  hostNetwork: true
  tolerations: [{operator: Exists}]
  containers:
    - name: daemon
      image: images.test/llm-sandbox:1.0.0
      args: [serve]
      env: [{name: LLM_SANDBOX_TOKEN, value: token}]
      securityContext: {privileged: true}
---
apiVersion: v1
kind: Pod
metadata: {name: unlimited-0}
spec:
  restartPolicy: Never
  tolerations: [{operator: Exists}]
  containers:
    - name: daemon
      image: images.test/llm-sandbox:1.0.0
      command: [unshare, --cgroup, tini, --, llm-sandbox, pod, --peers=none]
      securityContext: {privileged: true}
