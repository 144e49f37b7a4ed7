groups:
  - name: multiroute
    rules:
      - alert: MultirouteRoutesMissing
        expr: max by (table) (multiroute_routes_missing) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} lacks {{ $value }} pod routes. Run kubectl podroutes doctor."
      - alert: MultirouteSubnetNotCovered
        expr: max(multiroute_findings{reason="SubnetNotCovered"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A subnet with Nodes uses an unmanaged route table. Run kubectl podroutes doctor.
      - alert: MultirouteTableNearlyFull
        expr: max by (table, family) (multiroute_table_routes) >= 0.9 * scalar(max(multiroute_table_route_quota))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has {{ $value }} {{ $labels.family }} routes, 90% or more of the quota."
      - alert: MultirouteSyncStalled
        # Only the leader exports the metric, so its absence means that there is none.
        expr: time() - max(multiroute_last_sync_timestamp_seconds) > 120 or absent(multiroute_last_sync_timestamp_seconds)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No controller is reading the route tables. Read its log.
      - alert: MultirouteRepeatedRepairs
        # One wipe restores many routes at once, so this counts occasions and not routes.
        expr: count_over_time((sum by (table) (increase(multiroute_repairs_total[5m])) > 0)[6h:5m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Something keeps removing pod routes from {{ $labels.table }}, such as Terraform with inline routes.
