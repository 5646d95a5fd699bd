# Resources that the manifest reader and the API server must both refuse, naming the field.
# Each `set` is merged over the valid resource of its kind.
valid:
  BrokerCluster: {metadata: {name: main}, spec: {replicas: 3, storage: {size: 1Gi}}}
  Topic: {metadata: {name: orders}, spec: {clusterRef: {name: main}, partitions: 6}}
  ShareGroup: {metadata: {name: billing}, spec: {clusterRef: {name: main}, topics: [orders]}}
  BrokerUser: {metadata: {name: shop}, spec: {clusterRef: {name: main}, produce: [orders, "shop.*", "*"]}}
refused:
  BrokerUser:
    - {field: metadata.name, set: {metadata: {name: "shop,n=admin"}}}
    - {field: spec.clusterRef.namespace, set: {spec: {clusterRef: {namespace: a.b}}}}
    - {field: "spec.produce[0]", set: {spec: {produce: ["*-dead"]}}}
    - {field: "spec.produce[0]", set: {spec: {produce: [""]}}}
    - {field: "spec.consume[0].topics", set: {spec: {consume: [{group: billing, topics: []}]}}}
    - {field: "spec.consume[0].group", set: {spec: {consume: [{group: "", topics: [orders]}]}}}
    - {field: "spec.create[0]", set: {spec: {create: ["*-changelog"]}}}
    - {field: "spec.create[0]", set: {spec: {create: [""]}}}
    - {field: "spec.transactionalIds[1]", set: {spec: {transactionalIds: ["a:b-*", "a**"]}}}
    - {field: spec.quota.connections, set: {spec: {quota: {connections: 0}}}}
    - {field: spec.quota.produceBytesPerSecond, set: {spec: {quota: {produceBytesPerSecond: 1MB}}}}
    - {field: spec.admin, set: {spec: {admin: "false"}}}
    - {field: spec.password, set: {spec: {password: secret}}}
  BrokerCluster:
    - {field: metadata.name, set: {metadata: {name: a-name-of-fifty-one-characters-is-one-more-than-fit}}}
    - {field: metadata.name, set: {metadata: {name: 1st}}}
    - {field: metadata.name, set: {metadata: {name: my.cluster}}}
    - {field: metadata.name, set: {metadata: {name: main-peers}}}
    - {field: metadata.name, set: {metadata: {name: main-3-broker}}}
    - {field: metadata.name, set: {metadata: {name: main-3-external}}}
    - {field: spec.replicas, set: {spec: {replicas: 0}}}
    - {field: spec.replicas, set: {spec: {replicas: 257}}}
    - {field: spec.replicas, set: {spec: {replicas: "3"}}}
    - {field: spec.replica, set: {spec: {replica: 3}}}
    - {field: spec.storage.size, set: {spec: {storage: {size: 10GB}}}}
    - {field: spec.storage.size, set: {spec: {storage: {size: 100m}}}}
    - {field: spec.storage.size, set: {spec: {storage: {size: 0Gi}}}}
    - {field: spec.storage.size, set: {spec: {storage: {size: -1}}}}
    - {field: spec.storage.deletionPolicy, set: {spec: {storage: {deletionPolicy: delete}}}}
    - {field: spec.resources.limit, set: {spec: {resources: {limit: {memory: 1Gi}}}}}
    - {field: spec.handoverTimeout, set: {spec: {handoverTimeout: 13h}}}
    - {field: spec.rebalance.maxBytesPerSecond, set: {spec: {rebalance: {maxBytesPerSecond: 0}}}}
    - {field: spec.upgrade.finalize, set: {spec: {upgrade: {finalize: Never}}}}
    - {field: "spec.tenants[0].namespace", set: {spec: {tenants: [{namespace: Shop}]}}}
    - {field: "spec.tenants[0].prefixes[0]", set: {spec: {tenants: [{namespace: shop, prefixes: [""]}]}}}
    - {field: "spec.tenants[0].prefixes[0]", set: {spec: {tenants: [{namespace: shop, prefixes: ["*"]}]}}}
    - {field: "spec.tenants[0].prefixes[0]", set: {spec: {tenants: [{namespace: shop, prefixes: [__]}]}}}
    - {field: "spec.tenants[0].quota.storage", set: {spec: {tenants: [{namespace: shop, quota: {storage: 0Gi}}]}}}
    - {field: "spec.tenants[0].quota.storage", set: {spec: {tenants: [{namespace: shop, quota: {storage: 0}}]}}}
    - {field: spec.undeclaredGroups, set: {spec: {undeclaredGroups: Deny}}}
    - {field: spec.config, set: {spec: {config: {guichet.handover.timeout.ms: 5}}}}
    - {field: spec.security.authentication.type, set: {spec: {security: {tls: {}, authentication: {type: Plain}}}}}
    - {field: spec.security.tls.secretName, set: {spec: {security: {tls: {secretName: other/tls}}}}}
    - {field: spec.security.tls.caLifetime, set: {spec: {security: {tls: {caLifetime: 0d}}}}}
    - {field: spec.security.tls.certificateLifetime, set: {spec: {security: {tls: {certificateLifetime: 5m}}}}}
    - {field: spec.external, set: {spec: {external: {type: NodePort}, security: {allowPlaintext: true}}}}
    - {field: spec.external, set: {spec: {external: {type: NodePort}, security: {authentication: {type: None}}}}}
    - field: spec.external.tls
      set: {spec: {external: {type: NodePort, allowUnauthenticated: true, tls: {secretName: a}}, security: {allowPlaintext: true}}}
    - {field: spec.external.type, set: {spec: {external: {type: Ingress, allowUnauthenticated: true}}}}
    - field: "spec.external.brokers[0].host"
      set: {spec: {external: {type: NodePort, allowUnauthenticated: true, brokers: [{id: 0, host: "a.example:9094"}]}}}
    - field: "spec.external.brokers[1]"
      set: {spec: {external: {type: NodePort, allowUnauthenticated: true, brokers: [{id: 0}, {id: 0}]}}}
  Topic:
    - {field: metadata.name, set: {metadata: {name: My_Orders}}}
    - {field: spec.partitions, set: {spec: {partitions: 0}}}
    - {field: spec.partitions, set: {spec: {partitions: 10001}}}
    - {field: spec.partitions, set: {spec: {partitions: 1.5}}}
    - {field: spec.replicationFactor, set: {spec: {replicationFactor: 0}}}
    - {field: spec.topicName, set: {spec: {topicName: ../etc}}}
    - {field: spec.topicName, set: {spec: {topicName: ".."}}}
    - {field: spec.topicName, set: {spec: {topicName: ""}}}
    - {field: spec.clusterRef.name, set: {spec: {clusterRef: {name: Main}}}}
    - {field: spec.clusterRef.namespace, set: {spec: {clusterRef: {namespace: a.b}}}}
    - {field: spec.retention.time, set: {spec: {retention: {time: 1 week}}}}
    - {field: spec.retention.time, set: {spec: {retention: {time: 7}}}}
    - {field: spec.retention.time, set: {spec: {retention: {time: 1d}, config: {retention.ms: 5}}}}
    - field: spec.retention.sizePerPartition
      set: {spec: {retention: {sizePerPartition: 1Gi}, config: {retention.bytes: 5}}}
    - {field: spec.config.retention.ms, set: {spec: {config: {retention.ms: [5]}}}}
    - {field: spec.config, set: {spec: {config: {guichet.max.bytes.per.partition: 5}}}}
  ShareGroup:
    - {field: spec.topics, set: {spec: {topics: []}}}
    - {field: spec.topics, set: {spec: {topics: orders}}}
    - {field: "spec.topics[1]", set: {spec: {topics: [a, a]}}}
    - {field: "spec.topics[1]", set: {spec: {topics: [a, "b c"]}}}
    - {field: spec.groupId, set: {spec: {groupId: "billing "}}}
    - {field: spec.groupId, set: {spec: {groupId: "a\nb"}}}
    - {field: spec.startFrom, set: {spec: {startFrom: earliest}}}
    - {field: spec.lockDuration, set: {spec: {lockDuration: 999ms}}}
    - {field: spec.lockDuration, set: {spec: {lockDuration: 12h1s}}}
    - {field: spec.lockDuration, set: {spec: {lockDuration: 1d}}}
    - {field: spec.lockDuration, set: {spec: {lockDuration: -5s}}}
    - {field: spec.deliveryLimit, set: {spec: {deliveryLimit: 0}}}
    - {field: spec.deliveryLimit, set: {spec: {deliveryLimit: 10001}}}
    - {field: spec.maxInFlightPerPartition, set: {spec: {maxInFlightPerPartition: 0}}}
    - {field: spec.maxInFlightPerPartition, set: {spec: {maxInFlightPerPartition: 10000001}}}
    - {field: spec.retry.initialDelay, set: {spec: {retry: {initialDelay: -1s}}}}
    - {field: spec.retry.multiplier, set: {spec: {retry: {multiplier: 0.5}}}}
    - {field: spec.deadLetter.topic, set: {spec: {deadLetter: {topic: orders}}}}
    - {field: spec.ordering, set: {spec: {ordering: key}}}
    - field: spec.autoscale.minReplicas
      set: {spec: {autoscale: {targetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, minReplicas: 3, maxReplicas: 2}}}
    - field: spec.autoscale.targetRef.name
      set: {spec: {autoscale: {targetRef: {apiVersion: apps/v1, kind: Deployment, name: ../a}, maxReplicas: 2}}}
    - field: spec.autoscale.targetRef.apiVersion
      set: {spec: {autoscale: {targetRef: {apiVersion: guichet.dev/v1, kind: BrokerCluster, name: main}, maxReplicas: 2}}}
