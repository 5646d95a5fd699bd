# A Prometheus rule file. The chart adds to each alert the link to its section of docs/monitoring.md.
#
# `guichet_cluster_*` and `guichet_group_*` come from whichever broker leads the metadata. Taking
# their `max` drops the pod, so that an alert outlasts a change of that leader.
groups:
  - name: guichet-clusters
    rules:
      - alert: GuichetClusterDown
        expr: |
          group by (namespace, guichet_cluster) (up{guichet_cluster!=""})
          unless on (namespace, guichet_cluster) guichet_metadata_leader_known == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No broker of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} both answers and knows a leader of the metadata."
      - alert: GuichetMajorityLost
        expr: max by (namespace, guichet_cluster) (guichet_cluster_logs_without_majority) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} logs of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} have lost most of their replicas."
      - alert: GuichetPartitionsOffline
        expr: |
          max by (namespace, guichet_cluster)
            (guichet_cluster_logs_leaderless - guichet_cluster_logs_without_majority) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} logs of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} elect no leader, though enough replicas are up."
      - alert: GuichetBrokerDown
        expr: max by (namespace, guichet_cluster) (guichet_cluster_brokers{state="down"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} are down."
      - alert: GuichetUnderReplicated
        expr: max by (namespace, guichet_cluster) (guichet_cluster_logs_under_replicated) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} logs of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} have a replica that is down or behind."
      - alert: GuichetArchiveBehind
        expr: |
          max by (namespace, guichet_cluster) (guichet_cluster_archive_age_seconds)
          and on (namespace, guichet_cluster) guichet_cluster_archive_behind == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A restore of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} would lose at least {{ $value }} seconds of work."
      - alert: GuichetMovesSlow
        expr: max by (namespace, guichet_cluster) (guichet_cluster_logs_moving) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Replicas of {{ $labels.namespace }}/{{ $labels.guichet_cluster }} have been moving for six hours."

  - name: guichet-brokers
    rules:
      - alert: GuichetDiskFull
        expr: guichet_disk_free_bytes < guichet_disk_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The partitions on {{ $labels.namespace }}/{{ $labels.pod }} refuse produces."
      - alert: GuichetDiskFilling
        expr: (guichet_disk_free_bytes - guichet_disk_reserve_bytes) / guichet_disk_size_bytes < 0.2 >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizePercentage }} of its volume left for produces."
      - alert: GuichetDiskSlow
        expr: histogram_quantile(0.99, rate(guichet_disk_sync_duration_seconds_bucket[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred on {{ $labels.namespace }}/{{ $labels.pod }} takes over half a second."
      - alert: GuichetLoginsFailing
        expr: sum by (namespace, guichet_cluster) (rate(guichet_failed_logins_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Logins to {{ $labels.namespace }}/{{ $labels.guichet_cluster }} keep failing."

  - name: guichet-queues
    rules:
      - alert: GuichetQueueStopped
        expr: |
          max by (namespace, guichet_cluster, group) (guichet_group_records{state="available"}) > 0
          unless on (namespace, guichet_cluster, group) guichet_group_records{state="acquired"} > 0
          unless on (namespace, guichet_cluster, group) rate(guichet_group_acknowledged_total[5m]) > 0
          unless on (namespace, guichet_cluster, group) guichet_group_paused == 1
          unless on (namespace, guichet_cluster, group) guichet_group_limited{cause="rate_limit"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} records wait for the group {{ $labels.group }}, and no worker takes any."
      - alert: GuichetBacklogOld
        expr: |
          max by (namespace, guichet_cluster, group) (guichet_group_oldest_age_seconds) > 3600
          and on (namespace, guichet_cluster, group) guichet_group_records{state=~"available|archiving"} > 0
          unless on (namespace, guichet_cluster, group) guichet_group_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The oldest record of the group {{ $labels.group }} has waited for over an hour."
      - alert: GuichetDeadLetters
        # Feature level 1 does not know which are outstanding, so there it goes by the last hour.
        expr: |
          (
            max by (namespace, guichet_cluster, group) (guichet_group_outstanding_letters)
            or max by (namespace, guichet_cluster, group) (guichet_group_dead_letters_total)
            - min by (namespace, guichet_cluster, group) (min_over_time(guichet_group_dead_letters_total[1h]))
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} has {{ $value }} dead letters to redrive or discard."
      - alert: GuichetRecordsLost
        expr: |
          max by (namespace, guichet_cluster, group) (guichet_group_lost_total)
          - min by (namespace, guichet_cluster, group) (min_over_time(guichet_group_lost_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} records were deleted in the last hour before the group {{ $labels.group }} settled them."

  - name: guichet-operator
    rules:
      - alert: GuichetOperatorDown
        expr: absent(guichet_operator_leading == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Guichet operator is at work.
      - alert: GuichetResourcesStalled
        expr: max by (namespace, kind) (guichet_operator_stalled_resources) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} resources of the kind {{ $labels.kind }} wait for somebody to act."
      - alert: GuichetCertificateExpiring
        expr: |
          min by (cluster_namespace, guichet_cluster, certificate)
            (guichet_operator_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.cluster_namespace }}/{{ $labels.guichet_cluster }} has under a week left."
