# Prometheus alert rules for farside; monitoring.prometheusRule.enabled installs them for the
# Prometheus Operator. Sums keep a `cluster` label, if your Prometheus adds one.
groups:
  - name: farside
    rules:
      - alert: FarsideNoLeader
        expr: max by (cluster) (farside_leader) == 0 or absent(farside_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No farside controller leads, so mirrors are not kept up to date.
          description: Run `farside check`.
      - alert: FarsideLinkDown
        expr: max by (cluster, link) (farside_link_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The link to {{ $labels.link }} is down.
          description: "`farside gateways` names the cause."
      - alert: FarsideLinkUnreachable
        # A link that is down altogether has the alert above.
        expr: >-
          max by (cluster, link) (farside_link_reachable) == 0
            unless max by (cluster, link) (farside_link_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Connections to {{ $labels.link }} fail, as gateway pods are missing or cannot reach it.
          description: "`farside gateways` names the cause."
      - alert: FarsideMirrorsFailing
        expr: max by (cluster, link) (farside_mirrors{state="failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Services of {{ $labels.link }} are not mirrored in full."
          description: "`farside mirrors` names each cause."
      - alert: FarsideSyncSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (cluster, le) (rate(farside_sync_lag_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A peer's changes take more than 10 s to reach the mirrors.
          description: Look at the API server's latency, and at the controller's CPU.
      - alert: FarsideApiWritesFailing
        expr: sum by (cluster, kind) (rate(farside_api_writes_total{result!~"ok|conflict"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing farside's {{ $labels.kind }} objects.
          description: Run `farside check`.
      - alert: FarsideIssuerExpiring
        expr: >-
          max by (cluster) (farside_certificate_expiry_timestamp_seconds{certificate="issuer"})
            - time() < 21 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: farside's issuer is missing, unusable, or expires within 21 days.
          description: "`farside check` says which."
      - alert: FarsideCertificateExpiring
        expr: min by (cluster) (farside_gateway_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A gateway's certificate expires within 7 days, and all its links with it.
          description: It should be renewed daily. Run `farside check`.
      - alert: FarsideConnectionsRefused
        expr: sum by (cluster, peer, reason) (rate(farside_gateway_refusals_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Connections with {{ $labels.peer }} are refused ({{ $labels.reason }}).
          description: Follow one with `farside trace NAME --from POD`.
      - alert: FarsideRoutePortsFailing
        expr: max by (cluster) (farside_gateway_route_ports{state="failed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A gateway cannot listen on {{ $value }} route ports.
          description: Its log names the cause.
      - alert: FarsideRoutePortsRunningOut
        expr: max by (cluster) (farside_routes) > 18000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the 20,000 route ports are in use."
          description: Narrow the links' selectors, or hide ports that no client needs.
      - alert: FarsideBuffersFull
        expr: farside_gateway_buffered_bytes / farside_gateway_buffer_budget_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A gateway's buffers are nearly full, which slows its connections.
          description: Look for stalled readers, or raise its buffer budget and memory limit.
      - alert: FarsidePeerBuffersFull
        # One peer gets half of the budget.
        expr: >-
          sum without (kind) (farside_gateway_peer_buffered_bytes)
            / ignoring (peer) group_left farside_gateway_buffer_budget_bytes > 0.45
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Connections with {{ $labels.peer }} fill their share of a gateway's buffers.
          description: Look for stalled readers, or raise its buffer budget and memory limit.
      - alert: FarsideSessionsWaiting
        expr: sum by (cluster, peer) (farside_gateway_sessions{state="waiting"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Connections with {{ $labels.peer }} stand still, as their tunnel cannot resume.
          description: They are reset after `gateway.resumeSeconds`. Look at the network between the gateways.
