# promtool test rules monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  # A healthy cluster raises nothing.
  - interval: 1m
    input_series:
      - {series: 'farside_leader{pod="a"}', values: 1+0x30}
      - {series: 'farside_leader{pod="b"}', values: 0+0x30}
      - {series: 'farside_link_up{link="west"}', values: 1+0x30}
      - {series: 'farside_link_reachable{link="west"}', values: 1+0x30}
      - {series: 'farside_mirrors{link="west",state="synced"}', values: 9+0x30}
      - {series: 'farside_mirrors{link="west",state="failed"}', values: 0+0x30}
      - {series: 'farside_sync_lag_seconds_bucket{le="1"}', values: 0+9x30}
      - {series: 'farside_sync_lag_seconds_bucket{le="+Inf"}', values: 0+9x30}
      - {series: 'farside_api_writes_total{result="ok"}', values: 0+9x30}
      - {series: 'farside_certificate_expiry_timestamp_seconds{certificate="issuer"}', values: 9000000+0x30}
      - {series: farside_gateway_certificate_expiry_timestamp_seconds, values: 2500000+0x30}
      - {series: farside_gateway_refusals_total, values: 5+0x30}
      - {series: 'farside_gateway_route_ports{state="listening"}', values: 9+0x30}
      - {series: farside_routes, values: 9+0x30}
      - {series: farside_gateway_buffered_bytes, values: 1+0x30}
      - {series: 'farside_gateway_peer_buffered_bytes{peer="west",kind="sockets"}', values: 1+0x30}
      - {series: farside_gateway_buffer_budget_bytes, values: 9+0x30}
      - {series: 'farside_gateway_sessions{peer="west",state="live"}', values: 2+0x30}
      - {series: 'farside_gateway_sessions{peer="west",state="waiting"}', values: 0+0x20 1 0+0x8}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  # Every rule can fire.
  - interval: 1m
    input_series:
      - {series: 'farside_link_up{link="west"}', values: 0+0x30}
      - {series: 'farside_link_reachable{link="west"}', values: 0+0x30}
      - {series: 'farside_link_up{link="north"}', values: 1+0x30}
      - {series: 'farside_link_reachable{link="north"}', values: 0+0x30}
      - {series: 'farside_mirrors{link="west",state="failed"}', values: 1+0x30}
      - {series: 'farside_sync_lag_seconds_bucket{le="10"}', values: 0+0x30}
      - {series: 'farside_sync_lag_seconds_bucket{le="30"}', values: 0+9x30}
      - {series: 'farside_sync_lag_seconds_bucket{le="+Inf"}', values: 0+9x30}
      - {series: 'farside_api_writes_total{result="refused"}', values: 0+9x30}
      - {series: 'farside_certificate_expiry_timestamp_seconds{certificate="issuer"}', values: 0+0x30}
      - {series: farside_gateway_certificate_expiry_timestamp_seconds, values: 500000+0x30}
      - {series: farside_gateway_refusals_total, values: 0+60x30}
      - {series: 'farside_gateway_route_ports{state="failed"}', values: 1+0x30}
      - {series: farside_routes, values: 19000+0x30}
      - {series: farside_gateway_buffered_bytes, values: 9+0x30}
      - {series: 'farside_gateway_peer_buffered_bytes{peer="west",kind="sockets"}', values: 3+0x30}
      - {series: 'farside_gateway_peer_buffered_bytes{peer="west",kind="unread"}', values: 2+0x30}
      - {series: 'farside_gateway_sessions{peer="west",state="waiting"}', values: 1+0x30}
      - {series: farside_gateway_buffer_budget_bytes, values: 9+0x30}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 14}]
      - expr: count by (link) (ALERTS{alertname="FarsideLinkUnreachable"})
        eval_time: 30m
        exp_samples: [{labels: '{link="north"}', value: 1}]
