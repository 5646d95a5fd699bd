# Every field of every kind, as the API server holds it.
apiVersion: guichet.dev/v1
kind: BrokerCluster
metadata: {name: main}
spec:
  replicas: 3
  storage: {size: 1.5Gi, storageClassName: fast, deletionPolicy: Delete}
  image: guichet:0.2.0
  resources: {requests: {cpu: 250m}, limits: {memory: 1Gi}}
  rackLabel: example.com/rack
  podTemplate: {metadata: {labels: {team: payments}}}
  config: {num.partitions: 2, auto.create.topics.enable: "false"}
  rebalance: {automatic: false, maxBytesPerSecond: 32Mi}
  handoverTimeout: 1m30s
  undeclaredGroups: Wait
  reconcilePaused: true
  security:
    tls: {secretName: shown, certificateLifetime: 30d, caLifetime: 900d}
    authentication: {type: ScramSha256}
    allowPlaintext: true
  external:
    type: NodePort
    allowUnauthenticated: true
    annotations: {team: payments}
    brokers: [{id: 0, annotations: {zone: a}, host: a.example.com, nodePort: 30100, httpNodePort: 30101}]
    tls: {secretName: public}
  networkPolicy: {enabled: true, clientsFrom: [{podSelector: {matchLabels: {team: payments}}}]}
  http: {enabled: true}
  upgrade: {finalize: Manual}
  archive: {url: "s3://backups/main", secretName: keys, podIdentity: false, interval: 30s, retention: 7d}
  restoreFrom: {url: "gs://backups/old", podIdentity: true, time: "2026-01-02T03:04:05Z"}
  tenants:
    - namespace: shop
      prefixes: [shop-]
      mayRead: [prices]
      quota: {storage: 2Gi, partitions: 200, produceBytesPerSecond: 10Mi, consumeBytesPerSecond: 20Mi}
status:
  conditions:
    - type: Ready
      status: "True"
      reason: Serving
      message: All is well.
      observedGeneration: 4
      lastTransitionTime: "2026-01-02T03:04:05Z"
  observedGeneration: 4
  clusterId: 3fXk0tVbQ1yq8mHc2LwZ9A
  bootstrapServers: main.default.svc:9092
  externalBootstrapServers: a.example.com:30100
  caCertificate: PEM
  replicas: 3
  readyReplicas: 2
  selector: app.kubernetes.io/instance=main
  brokers:
    - {id: 0, pod: main-0, rack: a, state: Serving, replicas: 12, leaders: 6, externalAddress: "a.example.com:30100"}
    - {id: 1, pod: main-1, rack: b, state: Joining, replicas: 0, leaders: 0}
    - {id: 2, pod: main-2, rack: c, state: Down, replicas: 12, leaders: 0}
    - {id: 3, pod: main-3, rack: a, state: Draining, replicas: 12, leaders: 6}
  underReplicatedPartitions: 12
  reassignments: {moving: 4, waiting: 8}
  admitsAnybody: true
  archive: {goodAsOf: "2026-01-02T03:04:05Z"}
  httpEndpoint: https://main.default.svc:9095
  externalHttpEndpoint: https://a.example.com:30101
  logins: Required
  featureLevel: 1
  upgrade:
    nextLevel: 2
    changes: [Transactions]
    message: It waits.
    finalizesAt: "2026-01-02T03:04:05Z"
    image: guichet:0.2.0
    secondsLeft: 60
---
apiVersion: guichet.dev/v1
kind: Topic
metadata: {name: orders}
spec:
  clusterRef: {name: main, namespace: default}
  partitions: 6
  deduplicationWindow: 10m
  topicName: Orders_v2
  replicationFactor: 1
  retention: {time: 3d, sizePerPartition: 1Gi}
  maxBytesPerPartition: 2G
  config: {max.message.bytes: 262144, compression.type: producer}
  deletionPolicy: Delete
status:
  conditions:
    - type: Ready
      status: "True"
      reason: Serving
      message: All is well.
      observedGeneration: 4
      lastTransitionTime: "2026-01-02T03:04:05Z"
  observedGeneration: 4
  topicId: k3JVzGqhQ0uXkR1n8wYbTg
  partitions: 6
  replicationFactor: 1
  offlinePartitions: 1
  underReplicatedPartitions: 2
  movingPartitions: 3
---
apiVersion: guichet.dev/v1
kind: ShareGroup
metadata: {name: billing}
spec:
  clusterRef: {name: main}
  topics: [Orders_v2]
  groupId: Billing
  startFrom: 2h
  lockDuration: 2m
  deliveryLimit: 10
  maxInFlightPerPartition: 500
  retry: {initialDelay: 500ms, multiplier: 1.5, maxDelay: 10m}
  deadLetter: {enabled: true, topic: failed}
  ordering: Key
  retainUnsettled: false
  paused: true
  isolationLevel: ReadUncommitted
  maxInFlight: 100
  rateLimit: {records: 50, per: 1m}
  autoscale:
    targetRef: {apiVersion: apps/v1, kind: Deployment, name: billing}
    minReplicas: 1
    maxReplicas: 20
    backlogPerReplica: 50
    scaleDownDelay: 1m
    scaleDown: WhenIdle
  deletionPolicy: Delete
status:
  conditions:
    - type: Ready
      status: "True"
      reason: Serving
      message: All is well.
      observedGeneration: 4
      lastTransitionTime: "2026-01-02T03:04:05Z"
  observedGeneration: 4
  members: 2
  backlog: 15
  oldestUnsettled: "2026-01-02T03:04:05Z"
  heldBackBytes: 1024
  records:
    available: 1
    acquired: 2
    delayed: 3
    blocked: 4
    archiving: 5
    acknowledged: 6
    archived: 7
    deadLettered: 7
    skipped: 8
    lost: 9
    unreadableDelays: 10
    beforeStart: 11
    duplicates: 12
    expired: 13
    forgottenDedupIds: 14
    uncheckedDedupIds: 15
    outstandingLetters: 6
  availableByPriority: {"9": 1}
  tenants: {count: 1, largest: [{name: shop, available: 1}]}
  limited: The rate limit is reached.
  notes: [A key is stuck.]
  losses: {noted: 9, recent: 2, lastNoticed: "2026-01-02T03:04:05Z"}
  pause: {by: an administrator, since: "2026-01-02T03:04:05Z"}
  autoscale: {replicas: 2, neededReplicas: 1, surplusSince: "2026-01-02T03:04:05Z"}
---
apiVersion: guichet.dev/v1
kind: BrokerUser
metadata: {name: billing}
spec:
  clusterRef: {name: main}
  admin: true
  produce: [Orders_v2]
  consume: [{group: Billing, topics: ["Orders*"]}]
  create: ["app-*"]
  transactionalIds: ["app-*"]
  observe: ["*"]
  operate: [Billing]
  quota: {connections: 10, produceBytesPerSecond: 1Mi, consumeBytesPerSecond: 2Mi}
status:
  conditions:
    - type: Ready
      status: "True"
      reason: Serving
      message: All is well.
      observedGeneration: 4
      lastTransitionTime: "2026-01-02T03:04:05Z"
  observedGeneration: 4
  secretName: billing
