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

      - alert: SandboxBusySession
        # The busiest is above a floor, and has over five times the average of the others: in commands, or in CPU.
        expr: |
          (
            (avg_over_time(llm_sandbox_busiest_session_commands_per_minute[5m]) > 60)
              > 5 * (avg_over_time(llm_sandbox_sessions_commands_per_minute[5m]) - avg_over_time(llm_sandbox_busiest_session_commands_per_minute[5m]))
                / ignoring (state) (llm_sandbox_sessions_by_state{state="running"} - 1 > 0)
          ) or (
            (avg_over_time(llm_sandbox_busiest_session_cpus[5m]) > 0.5)
              > 5 * (avg_over_time(llm_sandbox_sessions_cpus[5m]) - avg_over_time(llm_sandbox_busiest_session_cpus[5m]))
                / ignoring (state) (llm_sandbox_sessions_by_state{state="running"} - 1 > 0)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One session on {{ $labels.instance }} runs far more than the others"
          description: Find it with `llm-sandbox ps --sort commands` or `--sort cpu`, and see what it runs with `llm-sandbox inspect`.

      - alert: SandboxDiskFilling
        # It is near its floor, or is three quarters full and at the pace of the last hour reaches its floor within four.
        expr: |
          llm_sandbox_disk_free_bytes < 2 * llm_sandbox_disk_min_free_bytes
          or
          (llm_sandbox_disk_free_bytes < 0.25 * llm_sandbox_disk_size_bytes)
            and predict_linear(llm_sandbox_disk_free_bytes[1h], 4 * 3600) < llm_sandbox_disk_min_free_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The state disk of {{ $labels.instance }} is filling"
          description: See what takes it with `llm-sandbox df`. Below its floor the host refuses creates.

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
