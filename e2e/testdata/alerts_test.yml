# Cases for `promtool test rules`. Each instance is a host that should or should not set an alert off.
rule_files: [../../packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'llm_sandbox_sessions_by_state{instance="loop", state="running"}', values: 10x30}
      - {series: 'llm_sandbox_busiest_session_commands_per_minute{instance="loop"}', values: 300x30}
      - {series: 'llm_sandbox_sessions_commands_per_minute{instance="loop"}', values: 390x30}
      - {series: 'llm_sandbox_sessions_by_state{instance="spin", state="running"}', values: 10x30}
      - {series: 'llm_sandbox_busiest_session_cpus{instance="spin"}', values: 1x30}
      - {series: 'llm_sandbox_sessions_cpus{instance="spin"}', values: 1.5x30}
      - {series: 'llm_sandbox_sessions_by_state{instance="all busy", state="running"}', values: 10x30}
      - {series: 'llm_sandbox_busiest_session_commands_per_minute{instance="all busy"}', values: 300x30}
      - {series: 'llm_sandbox_sessions_commands_per_minute{instance="all busy"}', values: 2000x30}
      - {series: 'llm_sandbox_busiest_session_cpus{instance="all busy"}', values: 1x30}
      - {series: 'llm_sandbox_sessions_cpus{instance="all busy"}', values: 8x30}
      - {series: 'llm_sandbox_sessions_by_state{instance="alone", state="running"}', values: 1x30}
      - {series: 'llm_sandbox_busiest_session_cpus{instance="alone"}', values: 1x30}
      - {series: 'llm_sandbox_sessions_cpus{instance="alone"}', values: 1x30}
      - {series: 'llm_sandbox_sessions_by_state{instance="brief", state="running"}', values: 10x30}
      - {series: 'llm_sandbox_busiest_session_cpus{instance="brief"}', values: 0x20 1x9}
      - {series: 'llm_sandbox_sessions_cpus{instance="brief"}', values: 0x20 1x9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SandboxBusySession", instance="loop"}', value: 1}
          - {labels: '{alertname="SandboxBusySession", instance="spin"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'llm_sandbox_disk_free_bytes{instance="filling"}', values: 20000-100x60}
      - {series: 'llm_sandbox_disk_size_bytes{instance="filling"}', values: 100000x60}
      - {series: 'llm_sandbox_disk_min_free_bytes{instance="filling"}', values: 256x60}
      - {series: 'llm_sandbox_disk_free_bytes{instance="near the floor"}', values: 400x60}
      - {series: 'llm_sandbox_disk_size_bytes{instance="near the floor"}', values: 100000x60}
      - {series: 'llm_sandbox_disk_min_free_bytes{instance="near the floor"}', values: 256x60}
      - {series: 'llm_sandbox_disk_free_bytes{instance="steady"}', values: 20000x60}
      - {series: 'llm_sandbox_disk_size_bytes{instance="steady"}', values: 100000x60}
      - {series: 'llm_sandbox_disk_min_free_bytes{instance="steady"}', values: 256x60}
      - {series: 'llm_sandbox_disk_free_bytes{instance="new"}', values: 99000-500x60}
      - {series: 'llm_sandbox_disk_size_bytes{instance="new"}', values: 100000x60}
      - {series: 'llm_sandbox_disk_min_free_bytes{instance="new"}', values: 256x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="SandboxDiskFilling", instance="filling"}', value: 1}
          - {labels: '{alertname="SandboxDiskFilling", instance="near the floor"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'llm_sandbox_commands_total{instance="spike", status="exited"}', values: 0+30x120 4200+600x30}
      - {series: 'llm_sandbox_commands_total{instance="always busy", status="exited"}', values: 0+600x151}
      - {series: 'llm_sandbox_commands_total{instance="always busy", status="timed_out"}', values: 0+5x151}
      - {series: 'llm_sandbox_commands_total{instance="slow", status="exited"}', values: 0+10x151}
      - {series: 'llm_sandbox_commands_total{instance="slow", status="timed_out"}', values: 0+5x151}
      - {series: 'llm_sandbox_memory_kills_total{instance="kills"}', values: 0+1x151}
      - {series: 'llm_sandbox_memory_kills_total{instance="one kill"}', values: 0x130 1x20}
      - {series: 'llm_sandbox_network_denied_total{instance="scan", kind="connection"}', values: 0+20x151}
      - {series: 'llm_sandbox_network_denied_total{instance="lookups", kind="lookup"}', values: 0+20x151}
      - {series: 'llm_sandbox_sessions{instance="full"}', values: 22x151}
      - {series: 'llm_sandbox_max_sessions{instance="full"}', values: 24x151}
      - {series: 'llm_sandbox_sessions{instance="no limit"}', values: 22x151}
      - {series: 'llm_sandbox_max_sessions{instance="no limit"}', values: 0x151}
      - {series: 'llm_sandbox_refusals_total{instance="refusing", code="not_ready"}', values: 0+6x151}
      - {series: 'llm_sandbox_refusals_total{instance="bad callers", code="invalid_request"}', values: 0+60x151}
      - {series: 'llm_sandbox_refusals_total{instance="cut off", code="peer_unavailable"}', values: 0+1x151}
      - {series: 'llm_sandbox_draining{instance="forgotten"}', values: 1x151}
      - {series: 'llm_sandbox_draining{instance="upgrading"}', values: 0x100 1x50}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 135m
        exp_samples:
          - {labels: '{alertname="SandboxRunSpike", instance="spike"}', value: 1}
          - {labels: '{alertname="SandboxTimeouts", instance="slow"}', value: 1}
          - {labels: '{alertname="SandboxMemoryKills", instance="kills"}', value: 1}
          - {labels: '{alertname="SandboxDeniedConnections", instance="scan"}', value: 1}
          - {labels: '{alertname="SandboxHostFull", instance="full"}', value: 1}
          - {labels: '{alertname="SandboxHostRefusing", instance="refusing"}', value: 1}
          - {labels: '{alertname="SandboxPeerUnreachable", instance="cut off"}', value: 1}
          - {labels: '{alertname="SandboxLeftDraining", instance="forgotten"}', value: 1}
