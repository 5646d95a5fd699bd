# For each alert: series, a sample a minute, on which it fires once with this summary and no sooner
# than `after`; and series that are nearly as bad, on which it stays quiet. The labels `namespace`,
# `guichet_cluster` and `pod` are added. `5x9` is ten samples of 5, and `0+5x9` rises by 5.
# Zeros are `0+0x9`, since `0x9` is hexadecimal.
GuichetClusterDown:
  after: 5
  fires: {up: 1x20, guichet_metadata_leader_known: 0+0x20}
  quiet: {up: 0+0x20, 'guichet_metadata_leader_known{instance="other"}': 1x20}
  labels: [namespace, guichet_cluster]
  summary: No broker of shop/main both answers and knows a leader of the metadata.
GuichetMajorityLost:
  after: 5
  # The metadata's leader changes midway.
  fires:
    'guichet_cluster_logs_without_majority{instance="a"}': 2x2 stale
    'guichet_cluster_logs_without_majority{instance="b"}': _ _ _ 2x20
  quiet: {guichet_cluster_logs_without_majority: 2x3 0+0x20}
  labels: [namespace, guichet_cluster]
  summary: 2 logs of shop/main have lost most of their replicas.
GuichetPartitionsOffline:
  after: 2
  fires: {guichet_cluster_logs_leaderless: 3x9, guichet_cluster_logs_without_majority: 1x9}
  quiet: {guichet_cluster_logs_leaderless: 3x9, guichet_cluster_logs_without_majority: 3x9}
  labels: [namespace, guichet_cluster]
  summary: 2 logs of shop/main elect no leader, though enough replicas are up.
GuichetBrokerDown:
  after: 10
  fires: {'guichet_cluster_brokers{state="down"}': 2x20}
  quiet: {'guichet_cluster_brokers{state="down"}': 1x4 0 1x20, 'guichet_cluster_brokers{state="live"}': 2x20}
  labels: [namespace, guichet_cluster]
  summary: 2 brokers of shop/main are down.
GuichetUnderReplicated:
  after: 30
  fires: {guichet_cluster_logs_under_replicated: 4x40}
  quiet: {guichet_cluster_logs_under_replicated: 4x20 0+0x20}
  labels: [namespace, guichet_cluster]
  summary: 4 logs of shop/main have a replica that is down or behind.
GuichetArchiveBehind:
  after: 10
  fires: {guichet_cluster_archive_age_seconds: 900x20, guichet_cluster_archive_behind: 1x20}
  quiet: {guichet_cluster_archive_age_seconds: 900x20, guichet_cluster_archive_behind: 0+0x20}
  labels: [namespace, guichet_cluster]
  summary: A restore of shop/main would lose at least 900 seconds of work.
GuichetMovesSlow:
  after: 360
  fires: {guichet_cluster_logs_moving: 1x400}
  quiet: {guichet_cluster_logs_moving: 1x200 0 1x200}
  labels: [namespace, guichet_cluster]
  summary: Replicas of shop/main have been moving for six hours.
GuichetDiskFull:
  after: 1
  fires: {guichet_disk_free_bytes: 9x9, guichet_disk_reserve_bytes: 10x9}
  quiet: {guichet_disk_free_bytes: 11x9, guichet_disk_reserve_bytes: 10x9}
  labels: [namespace, guichet_cluster, pod]
  summary: The partitions on shop/main-0 refuse produces.
GuichetDiskFilling:
  after: 15
  fires: {guichet_disk_free_bytes: 25x20, guichet_disk_reserve_bytes: 10x20, guichet_disk_size_bytes: 100x20}
  # Full, which is the alert above.
  quiet: {guichet_disk_free_bytes: 9x20, guichet_disk_reserve_bytes: 10x20, guichet_disk_size_bytes: 100x20}
  labels: [namespace, guichet_cluster, pod]
  summary: shop/main-0 has 15% of its volume left for produces.
GuichetDiskSlow:
  after: 16
  fires:
    'guichet_disk_sync_duration_seconds_bucket{le="0.5"}': 0+980x20
    'guichet_disk_sync_duration_seconds_bucket{le="1.0"}': 0+1000x20
    'guichet_disk_sync_duration_seconds_bucket{le="+Inf"}': 0+1000x20
  quiet:
    'guichet_disk_sync_duration_seconds_bucket{le="0.5"}': 0+995x20
    'guichet_disk_sync_duration_seconds_bucket{le="1.0"}': 0+1000x20
    'guichet_disk_sync_duration_seconds_bucket{le="+Inf"}': 0+1000x20
  labels: [namespace, guichet_cluster, pod]
  summary: One sync in a hundred on shop/main-0 takes over half a second.
GuichetLoginsFailing:
  after: 16
  fires: {guichet_failed_logins_total: 0+1x20}
  quiet: {guichet_failed_logins_total: 0 500x20}
  labels: [namespace, guichet_cluster]
  summary: Logins to shop/main keep failing.
GuichetQueueStopped:
  after: 15
  fires:
    'guichet_group_records{group="billing", state="available"}': 7x20
    'guichet_group_records{group="billing", state="acquired"}': 0+0x20
    'guichet_group_acknowledged_total{group="billing"}': 9x20
    'guichet_group_paused{group="billing"}': 0+0x20
    'guichet_group_limited{group="billing", cause="coordinator"}': 1x20
  quiet:
    'guichet_group_records{group="slow rate", state="available"}': 7x20
    'guichet_group_limited{group="slow rate", cause="rate_limit"}': 1x20
    'guichet_group_records{group="long jobs", state="available"}': 7x20
    'guichet_group_records{group="long jobs", state="acquired"}': 1x20
    'guichet_group_records{group="quick jobs", state="available"}': 7x20
    'guichet_group_acknowledged_total{group="quick jobs"}': 0+1x20
    'guichet_group_records{group="paused", state="available"}': 7x20
    'guichet_group_paused{group="paused"}': 1x20
  labels: [namespace, guichet_cluster, group]
  summary: 7 records wait for the group billing, and no worker takes any.
GuichetBacklogOld:
  after: 15
  fires:
    'guichet_group_oldest_age_seconds{group="billing"}': 4000+60x20
    'guichet_group_records{group="billing", state="available"}': 7x20
  quiet:
    'guichet_group_oldest_age_seconds{group="billing"}': 4000+60x20
    'guichet_group_records{group="billing", state="delayed"}': 7x20
  labels: [namespace, guichet_cluster, group]
  summary: The oldest record of the group billing has waited for over an hour.
GuichetDeadLetters:
  after: 3
  fires: {'guichet_group_outstanding_letters{group="billing"}': 0x2 2x9}
  quiet: {'guichet_group_outstanding_letters{group="billing"}': 5x1 0x10}
  labels: [namespace, guichet_cluster, group]
  summary: The group billing has 2 dead letters to redrive or discard.
GuichetRecordsLost:
  after: 3
  fires: {'guichet_group_lost_total{group="billing"}': 0+0x2 40x9}
  quiet: {'guichet_group_lost_total{group="billing"}': 40x9}
  labels: [namespace, guichet_cluster, group]
  summary: 40 records were deleted in the last hour before the group billing settled them.
GuichetOperatorDown:
  after: 10
  fires: {guichet_operator_leading: 0+0x20}
  quiet: {guichet_operator_leading: 0+0x20, 'guichet_operator_leading{instance="other"}': 1x20}
  labels: []
  summary: No Guichet operator is at work.
GuichetResourcesStalled:
  after: 15
  fires: {'guichet_operator_stalled_resources{kind="Topic"}': 2x20}
  quiet: {'guichet_operator_stalled_resources{kind="Topic"}': 2x9 0+0x20}
  labels: [namespace, kind]
  summary: 2 resources of the kind Topic wait for somebody to act.
GuichetCertificateExpiring:
  after: 15
  fires: {'guichet_operator_certificate_expiry_timestamp_seconds{cluster_namespace="shop", certificate="ca"}': 600000x20}
  quiet: {'guichet_operator_certificate_expiry_timestamp_seconds{cluster_namespace="shop", certificate="ca"}': 700000x20}
  labels: [cluster_namespace, guichet_cluster, certificate]
  summary: The ca certificate of shop/main has under a week left.
