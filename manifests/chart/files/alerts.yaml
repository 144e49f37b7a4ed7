# These rules assume that one Prometheus holds one cluster's metrics.
groups:
  - name: multiroute
    rules:
      - alert: MultirouteRoutesMissing
        expr: max by (table) (multiroute_routes_missing) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} lacks {{ $value }} pod routes. Run kubectl podroutes doctor."
          description: >-
            Pods in the subnets that use this table cannot reach the pods whose routes are missing.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routemissing
      - alert: MultirouteTableNearlyFull
        expr: max by (table, family) (multiroute_table_routes) >= 0.9 * scalar(max(multiroute_table_route_quota))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has {{ $value }} {{ $labels.family }} routes, 90% or more of the quota."
          description: >-
            Once the table is full, new Nodes cannot be routed. Raise the account's quota of routes per table.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routetablenearlyfull
      - alert: MultirouteSyncStalled
        # Only the leader exports the metric, so its absence means that there is none.
        expr: time() - max(multiroute_last_sync_timestamp_seconds) > 120 or absent(multiroute_last_sync_timestamp_seconds)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No controller is reading the route tables. Read its log.
          description: >-
            Existing routes keep working, but lost routes are not restored and new Nodes may get none.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nocontroller
      - alert: MultirouteRepeatedRepairs
        # One wipe restores many routes at once, so this counts occasions and not routes.
        expr: count_over_time((sum by (table) (increase(multiroute_repairs_total[5m])) > 0)[6h:5m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Something keeps removing pod routes from {{ $labels.table }}, such as Terraform with inline routes.
          description: >-
            Pod traffic stops each time, until the routes are restored. CloudTrail shows who removed them.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routerepaired
      - alert: MultirouteNodesWaiting
        expr: max(multiroute_nodes{state="waiting"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Nodes are waiting for their routes."
          description: >-
            Some Node has been waiting throughout the last 15 minutes, and a new one may take no pods. Its PodRoutesReady
            condition gives the cause.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodewaiting

      # One alert for each kind of finding. The event with the same reason has the details.
      - alert: MultirouteSubnetNotCovered
        expr: max(multiroute_findings{reason="SubnetNotCovered"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A subnet with Nodes uses an unmanaged route table. Run kubectl podroutes doctor.
          description: >-
            Pod routes are not kept in that table, so pods in the subnet may not reach pods on other Nodes.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#subnetnotcovered
      - alert: MultirouteRouteTableFull
        expr: max(multiroute_findings{reason="RouteTableFull"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A route table is full.
          description: >-
            EC2 refuses further routes, so new Nodes cannot become ready. Raise the account's quota of routes per table.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routetablefull
      - alert: MultirouteRouteWriteDenied
        expr: max(multiroute_findings{reason="RouteWriteDenied"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: IAM denies a write that pod routes need.
          description: >-
            Routes or source/destination checks cannot be changed. The RouteWriteDenied event names the action and the
            resource.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routewritedenied
      - alert: MultirouteRouteWriteFailed
        expr: max(multiroute_findings{reason="RouteWriteFailed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A write to EC2 keeps failing.
          description: >-
            It is being retried, and the pods that depend on it may be unreachable. The RouteWriteFailed event has EC2's
            answer.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routewritefailed
      - alert: MultirouteRouteConflict
        expr: max(multiroute_findings{reason="RouteConflict"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Somebody else's route takes traffic that is meant for a Node's pods.
          description: >-
            Multiroute never changes a route that is not its own. The RouteConflict event names the table and the route.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routeconflict
      - alert: MultirouteNodeNotRoutable
        expr: max(multiroute_findings{reason="NodeNotRoutable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Node cannot be routed.
          description: >-
            Its pod range or its instance was refused, so other Nodes may not reach its pods. The NodeNotRoutable event
            says why.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodenotroutable
      - alert: MultirouteNoRouteTable
        expr: max(multiroute_findings{reason="NoRouteTable"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No route table is managed, or one that the config names is not usable.
          description: >-
            Pod routes are not kept where they should be. The NoRouteTable event says what was searched for.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#noroutetable
      - alert: MultirouteReadFailed
        expr: max(multiroute_findings{reason="ReadFailed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot read the route tables, the instances or the Nodes' ranges.
          description: >-
            It removes nothing meanwhile, and may not route new Nodes or restore lost routes. The ReadFailed event has the
            error.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#readfailed
      - alert: MultirouteThrottled
        expr: max(multiroute_findings{reason="Throttled"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: EC2 keeps throttling the controller.
          description: >-
            New Nodes wait longer for their routes. The request limits are shared by everything in the account and region.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#throttled
      - alert: MultirouteRemovalPaused
        expr: max(multiroute_findings{reason="RemovalPaused"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Routes are not being removed, because that looks like a mistake.
          description: >-
            Running instances have pod routes but no Nodes. Check that the controller talks to the right cluster, and that
            no Nodes were deleted by accident.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#removalpaused
      - alert: MultirouteConditionContested
        expr: max(multiroute_findings{reason="ConditionContested"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Something else keeps clearing NetworkUnavailable on a Node that is not ready.
          description: >-
            Pods can be scheduled there before the Node has its routes. Register Nodes with the startup taint, or stop the
            CNI from setting the condition.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#conditioncontested
      - alert: MultirouteNodeUpdateFailed
        expr: max(multiroute_findings{reason="NodeUpdateFailed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A Node's condition or startup taint cannot be changed.
          description: >-
            A Node that is ready may stay closed to pods, and one that is not may receive them. The NodeUpdateFailed event
            has the API server's answer.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodeupdatefailed
      - alert: MultirouteAddressBorrowed
        expr: max(multiroute_findings{reason="AddressBorrowed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Calico has given a pod an address from another Node's block.
          description: >-
            The VPC delivers that pod's traffic to the block's owner. Set strictAffinity in Calico's IPAM configuration,
            and re-create the pod.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#addressborrowed
