# Prometheus alert rules for llm-sandbox. docs/operations.md says how to scrape the metrics.
# The thresholds suit a host of a few dozen sessions.
groups:
  - name: llm-sandbox
    rules:
      - alert: SandboxRunSpike
        # "unless" also fires for a host with no history to compare with.
        expr: |
          sum by (instance) (rate(llm_sandbox_commands_total[5m])) > 2
          unless
          sum by (instance) (rate(llm_sandbox_commands_total[5m]))
            <= 5 * sum by (instance) (rate(llm_sandbox_commands_total[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs over five times its usual number of commands"
          description: Look for an agent in a loop, or a leaked token, with `llm-sandbox ps`.

      - alert: SandboxMemoryKills
        expr: increase(llm_sandbox_memory_kills_total[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Sessions on {{ $labels.instance }} keep going over their memory"
          description: Callers need a larger memory_mb, or the code is hostile.

      - alert: SandboxTimeouts
        expr: |
          sum by (instance) (increase(llm_sandbox_commands_total{status="timed_out"}[10m])) > 10
          and
          sum by (instance) (increase(llm_sandbox_commands_total{status="timed_out"}[10m]))
            > 0.1 * sum by (instance) (increase(llm_sandbox_commands_total[10m]))
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the commands on {{ $labels.instance }} time out"
          description: See whether the host is short of CPU, or one session is the cause, with `llm-sandbox ps`.

      - alert: SandboxDeniedConnections
        expr: increase(llm_sandbox_network_denied_total{kind="connection"}[10m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "Code on {{ $labels.instance }} keeps trying addresses that it may not reach"
          description: It may be a scan. `llm-sandbox inspect` gives a session's count.

      - alert: SandboxHostFull
        expr: llm_sandbox_sessions >= 0.9 * (llm_sandbox_max_sessions > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used nine tenths of its sessions"
          description: Add a host, raise SANDBOX_MAX_SESSIONS, or find the caller that does not delete its sessions.

      - alert: SandboxHostRefusing
        expr: |
          sum by (instance, code) (
            rate(llm_sandbox_refusals_total{code=~"too_many_sessions|overloaded|not_ready|backend_error|internal"}[5m])
          ) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses calls with {{ $labels.code }}"
          description: Run `llm-sandbox status` and `llm-sandbox doctor` on it.

      - alert: SandboxPeerUnreachable
        expr: rate(llm_sandbox_refusals_total{code="peer_unavailable"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses calls for a host of the fleet that it cannot reach"
          description: Its log names that host and the cause, in the record "peer is unreachable".

      - alert: SandboxLeftDraining
        expr: llm_sandbox_draining == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has taken no session for two hours"
          description: Run `llm-sandbox undrain` on it when the work is done.
