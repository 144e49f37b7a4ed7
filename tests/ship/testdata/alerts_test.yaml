# promtool compares annotations whole, so the test gives it the chart's rules with
# only their summaries. It also adds a case for the alert of each finding. Each case is
# one controller's series. It is run as it stands, in a fleet, and as a dry run.
# A value such as "0x60" is quoted, because YAML would take it for a hexadecimal number.
tests:
  - name: a broken route that lasts is an alert, and one that is soon restored is not
    interval: 1m
    input_series:
      - {series: 'multiroute_routes_broken{table="rtb-a"}', values: 0 2x10}
      - {series: 'multiroute_routes_broken{table="rtb-b"}', values: 0 1 1 0 1 1 0 1 1 0 1}
    alert_rule_test:
      - {eval_time: 3m, alertname: MultirouteRoutesMissing}
      - eval_time: 8m
        alertname: MultirouteRoutesMissing
        exp_alerts:
          - exp_labels: {severity: critical, table: rtb-a}
            exp_annotations: {summary: rtb-a lacks working routes to running pods. Run kubectl podroutes doctor.}

  - name: the quota, per family
    interval: 1m
    input_series:
      - {series: multiroute_table_route_quota, values: 500x10}
      - {series: 'multiroute_table_routes{table="rtb-a",family="ipv4"}', values: 450x10}
      - {series: 'multiroute_table_routes{table="rtb-a",family="ipv6"}', values: 449x10}
    alert_rule_test:
      - eval_time: 8m
        alertname: MultirouteTableNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, table: rtb-a, family: ipv4}
            exp_annotations: {summary: "rtb-a has 450 ipv4 routes, 90% or more of the quota."}

  - name: reads stop, start again, and then the leader is gone
    interval: 1m
    input_series:
      - {series: multiroute_last_sync_timestamp_seconds, values: 0+60x5 300x9 960+60x4 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: MultirouteSyncStalled}
      - eval_time: 14m
        alertname: MultirouteSyncStalled
        exp_alerts: &stalled
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No controller is reading the route tables. Read its log.}
      - {eval_time: 19m, alertname: MultirouteSyncStalled}
      - {eval_time: 30m, alertname: MultirouteSyncStalled, exp_alerts: *stalled}

  - name: three small wipes are an alert, and one large one is not
    interval: 30s
    input_series:
      - {series: 'multiroute_repairs_total{table="rtb-a"}', values: 0x43 1x43 2x43 3x110}
      - {series: 'multiroute_repairs_total{table="rtb-b"}', values: 0x43 200 400x200}
    alert_rule_test:
      - eval_time: 100m
        alertname: MultirouteRepeatedRepairs
        exp_alerts:
          - exp_labels: {severity: warning, table: rtb-a}
            exp_annotations: {summary: "Something keeps removing pod routes from rtb-a, such as Terraform with inline routes."}

  - name: Nodes that wait for long are an alert, and Nodes that join are not
    interval: 1m
    input_series:
      - {series: 'multiroute_nodes{state="waiting"}', values: 0 9 3 0 1 0x15 2x20}
      - {series: 'multiroute_nodes{state="ready"}', values: 40x45}
    alert_rule_test:
      - {eval_time: 19m, alertname: MultirouteNodesWaiting}
      - eval_time: 38m
        alertname: MultirouteNodesWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 2 Nodes are waiting for their routes.}

  - name: checks that are turned on three times are an alert, and twice is not
    interval: 30s
    input_series:
      - {series: multiroute_check_repairs_total, values: 0x43 50x43 100x43 101x110}
    alert_rule_test:
      - {eval_time: 60m, alertname: MultirouteRepeatedCheckRepairs}
      - eval_time: 100m
        alertname: MultirouteRepeatedCheckRepairs
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Something keeps turning Nodes' source/destination checks on, such as Terraform's aws_instance."}

  - name: one failed job of doctor is no alert, two are, and the next success ends it
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{cronjob="multiroute-doctor"}', values: "0x100"}
      - {series: 'kube_cronjob_spec_suspend{cronjob="multiroute-doctor"}', values: "0x100"}
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="multiroute-doctor"}', values: 0x14 900x14 1800x14 2700x14 3600x14 4500x14}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="multiroute-doctor"}', values: 10x30 1810x44 4510x14}
      - {series: 'kube_cronjob_status_last_successful_time{cronjob="another"}', values: 0+60x100}
    alert_rule_test:
      - {eval_time: 30m, alertname: MultirouteDoctorFailing}
      - {eval_time: 59m, alertname: MultirouteDoctorFailing}
      - eval_time: 70m
        alertname: MultirouteDoctorFailing
        exp_alerts: &doctor
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The CronJob multiroute-doctor is failing. Read the log of its last job.}
      - {eval_time: 77m, alertname: MultirouteDoctorFailing}

  - name: doctor has never succeeded, and is then suspended
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{cronjob="multiroute-doctor"}', values: "0x60"}
      - {series: 'kube_cronjob_spec_suspend{cronjob="multiroute-doctor"}', values: 0x44 1x15}
      - {series: 'kube_cronjob_status_last_schedule_time{cronjob="multiroute-doctor"}', values: _x15 900x14 1800x30}
    alert_rule_test:
      - {eval_time: 40m, alertname: MultirouteDoctorFailing, exp_alerts: *doctor}
      - {eval_time: 50m, alertname: MultirouteDoctorFailing}
