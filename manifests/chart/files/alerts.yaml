# An alert is critical only if pods are losing traffic now, or if no controller is running.
# A problem that only keeps new Nodes waiting is a warning.
#
# Every rule keeps the label "cluster", so one Prometheus can watch many clusters. Series that
# have no such label are treated as one cluster.
#
# "unless ignoring (...) multiroute_dry_run == 1" drops the series of a dry run. Once a metric's
# own labels are ignored, the remaining ones identify the pod that was scraped. So a real
# controller in the same cluster still raises its alerts.
groups:
  - name: multiroute
    rules:
      - alert: MultirouteRoutesMissing
        expr: max by (cluster, table) (multiroute_routes_broken unless ignoring (table) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} lacks working routes to running pods. Run kubectl podroutes doctor."
          description: >-
            Pods in the subnets that use this table cannot reach some Nodes' pods. A route is missing or wrong, or a
            Node's source/destination check is on.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routemissing
      - alert: MultirouteTableNearlyFull
        expr: |-
          max by (cluster, table, family) (
            multiroute_table_routes >= ignoring (table, family) group_left () 0.9 * multiroute_table_route_quota
            unless ignoring (table, family) multiroute_dry_run == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has {{ $value }} {{ $labels.family }} routes, 90% or more of the quota."
          description: >-
            Once the table is full, new Nodes cannot be routed. Raise the account's quota of routes per table.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routetablenearlyfull
      - alert: MultirouteSyncStalled
        # Only a leader exports the metric, so a cluster without a leader is recognised by its last
        # samples, which count for a day. The last line covers a Prometheus that has no samples at all.
        expr: |-
          time() - max by (cluster) (
            last_over_time(multiroute_last_sync_timestamp_seconds[1d]) unless last_over_time(multiroute_dry_run[1d]) == 1
          ) > 120
          or absent_over_time(multiroute_last_sync_timestamp_seconds[1d])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No controller is reading the route tables. Read its log.
          description: >-
            Existing routes keep working, but lost routes are not restored and new Nodes may get none. This also fires while
            Multiroute is paused.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nocontroller
      - alert: MultirouteRepeatedRepairs
        # One wipe restores many routes at once, so this counts occasions and not routes.
        expr: |-
          count_over_time((
            sum by (cluster, table) (increase(multiroute_repairs_total[5m]) unless ignoring (table) multiroute_dry_run == 1) > 0
          )[6h:5m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Something keeps removing pod routes from {{ $labels.table }}, such as Terraform with inline routes.
          description: >-
            Pod traffic stops each time, until the routes are restored. CloudTrail shows who removed them.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routerepaired
      - alert: MultirouteRepeatedCheckRepairs
        expr: |-
          count_over_time((
            sum by (cluster) (increase(multiroute_check_repairs_total[5m]) unless multiroute_dry_run == 1) > 0
          )[6h:5m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Something keeps turning Nodes' source/destination checks on, such as Terraform's aws_instance.
          description: >-
            A Node's pods are cut off each time, until the controller turns it off again. CloudTrail shows who turned it on.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routerepaired
      - alert: MultirouteNodesWaiting
        expr: max by (cluster) (multiroute_nodes{state="waiting"} unless ignoring (state) multiroute_dry_run == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Nodes are waiting for their routes."
          description: >-
            Some Node has been waiting throughout the last 15 minutes, and a new one may take no pods. Its PodRoutesReady
            condition gives the cause.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodewaiting
      - alert: MultirouteDoctorFailing
        # The CronJob's metrics come from kube-state-metrics. The expression is also true while a
        # job runs, so it has to last 20 minutes. At the default schedule, two jobs have failed by then.
        # If the only leader is a dry run, doctor is expected to find routes missing.
        expr: |-
          (
            max by (cluster) (kube_cronjob_status_last_schedule_time{cronjob="multiroute-doctor"})
            > on (cluster) (
              max by (cluster) (kube_cronjob_status_last_successful_time{cronjob="multiroute-doctor"})
              or max by (cluster) (kube_cronjob_created{cronjob="multiroute-doctor"})
            )
          )
          unless on (cluster) kube_cronjob_spec_suspend{cronjob="multiroute-doctor"} == 1
          unless on (cluster) min by (cluster) (multiroute_dry_run) == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The CronJob multiroute-doctor is failing. Read the log of its last job.
          description: >-
            It has found a problem, such as a closed security group or a changed CNI setting, or it cannot make its checks.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#doctorfailing

      # One alert for each kind of finding. The event with the same reason has the details.
      # Some kinds may or may not be about a route table. Their alerts name the table if there is one.
      - alert: MultirouteSubnetNotCovered
        expr: max by (cluster, table) (multiroute_table_findings{reason="SubnetNotCovered"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A subnet with Nodes uses {{ $labels.table }}, which is not managed. Run kubectl podroutes doctor.
          description: >-
            Pod routes are not kept in that table, so pods in the subnet may not reach pods on other Nodes.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#subnetnotcovered
      - alert: MultirouteRouteTableFull
        expr: max by (cluster, table) (multiroute_table_findings{reason="RouteTableFull"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is full."
          description: >-
            EC2 refuses further routes, so new Nodes have to wait. Raise the account's quota of routes per table.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routetablefull
      - alert: MultirouteRouteWriteDenied
        expr: |-
          max by (cluster, table) (multiroute_table_findings{reason="RouteWriteDenied"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
          or on (cluster) max by (cluster) (multiroute_findings{reason="RouteWriteDenied"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: IAM denies a write that pod routes need{{ with $labels.table }} in {{ . }}{{ end }}.
          description: >-
            Routes or source/destination checks cannot be changed. The RouteWriteDenied event names the action and the
            resource.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routewritedenied
      - alert: MultirouteRouteWriteFailed
        expr: |-
          max by (cluster, table) (multiroute_table_findings{reason="RouteWriteFailed"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
          or on (cluster) max by (cluster) (multiroute_findings{reason="RouteWriteFailed"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A write to EC2 keeps failing{{ with $labels.table }} in {{ . }}{{ end }}.
          description: >-
            It is being retried, and the pods that depend on it may be unreachable. The RouteWriteFailed event has EC2's
            answer.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routewritefailed
      - alert: MultirouteRouteConflict
        expr: max by (cluster, table) (multiroute_table_findings{reason="RouteConflict"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Somebody else's route in {{ $labels.table }} diverts traffic that is meant for a Node's pods.
          description: >-
            Multiroute never changes a route that is not its own. The RouteConflict event names the route and the Node.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#routeconflict
      - alert: MultirouteNodeNotRoutable
        expr: max by (cluster) (multiroute_findings{reason="NodeNotRoutable"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Node cannot be routed.
          description: >-
            Its pod CIDR or its instance was refused, so other Nodes may not reach its pods. The NodeNotRoutable event
            says why.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodenotroutable
      - alert: MultirouteNodeHasNoRange
        expr: max by (cluster) (multiroute_findings{reason="NodeHasNoRange"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Node has working routes, but no pod CIDR.
          description: >-
            Its routes are kept, so its pods are still reached. PodCIDRSource may be wrong, or the CNI's record of the Node
            may have been deleted. The NodeHasNoRange event names the Node.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodehasnorange
      - alert: MultirouteNoRouteTable
        expr: |-
          max by (cluster, table) (multiroute_table_findings{reason="NoRouteTable"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
          or on (cluster) max by (cluster) (multiroute_findings{reason="NoRouteTable"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.table }}The config names {{ . }}, which is not usable.{{ else }}No route table is managed.{{ end }}"
          description: >-
            Pod routes are not kept where they should be. The NoRouteTable event says what was searched for.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#noroutetable
      - alert: MultirouteReadFailed
        expr: |-
          max by (cluster, table) (multiroute_table_findings{reason="ReadFailed"} unless ignoring (reason, severity, table) multiroute_dry_run == 1) > 0
          or on (cluster) max by (cluster) (multiroute_findings{reason="ReadFailed"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller cannot read {{ or $labels.table "something that it needs from EC2 or the API server" }}.
          description: >-
            Until it can, it may fail to route new Nodes or to restore lost routes. The ReadFailed event has the error.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#readfailed
      - alert: MultirouteThrottled
        expr: max by (cluster) (multiroute_findings{reason="Throttled"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: EC2 keeps throttling the controller.
          description: >-
            New Nodes wait longer for their routes. The request limits are shared by everything in the account and region.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#throttled
      - alert: MultirouteRemovalPaused
        expr: max by (cluster) (multiroute_findings{reason="RemovalPaused"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An old route is being kept, because pods may still be using it.
          description: >-
            A pod has an address in a range that is no longer assigned to its Node, or the API server shows none of this
            cluster's Nodes. A new Node that gets the range has to wait. The RemovalPaused event has the details.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#removalpaused
      - alert: MultirouteConditionContested
        expr: max by (cluster) (multiroute_findings{reason="ConditionContested"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Something else keeps clearing NetworkUnavailable on a Node that has no routes yet.
          description: >-
            Pods can be scheduled there before the Node has its routes. Register Nodes with the startup taint, or stop the
            CNI from setting the condition.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#conditioncontested
      - alert: MultirouteNodeUpdateFailed
        expr: max by (cluster) (multiroute_findings{reason="NodeUpdateFailed"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Node's condition or startup taint cannot be changed.
          description: >-
            A Node that has its routes may stay closed to pods, and one that lacks them may receive pods. The
            NodeUpdateFailed event has the API server's answer.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#nodeupdatefailed
      - alert: MultirouteAddressBorrowed
        expr: max by (cluster) (multiroute_findings{reason="AddressBorrowed"} unless ignoring (reason) multiroute_dry_run == 1) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Calico has given a pod an address from another Node's block.
          description: >-
            The VPC delivers that pod's traffic to the block's owner. Set strictAffinity in Calico's IPAM configuration,
            and re-create the pod.
          runbook_url: https://github.com/multiroute-ccm/multiroute/blob/main/docs/troubleshooting.md#addressborrowed
