# Generated from crds/src. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: topics.guichet.dev
spec:
  group: guichet.dev
  names:
    categories:
    - guichet
    kind: Topic
    plural: topics
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.partitions
      name: Partitions
      type: integer
    - jsonPath: .status.replicationFactor
      name: Replicas
      type: integer
    - jsonPath: .status.underReplicatedPartitions
      name: Under-replicated
      priority: 1
      type: integer
    - jsonPath: .status.movingPartitions
      name: Moving
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Stalled")].status
      name: Stalled
      type: string
    - jsonPath: .status.conditions[?(@.type=="Stalled")].reason
      name: Stalled-by
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A Kafka topic. One that exists already is adopted.
        properties:
          spec:
            description: What the topic should be.
            properties:
              clusterRef:
                description: The BrokerCluster. It cannot be changed.
                properties:
                  name:
                    description: Its name.
                    maxLength: 50
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a cluster name: up to 50 lower-case letters, digits and inner hyphens, a letter first'
                      rule: self.matches(r'^[a-z]([-a-z0-9]*[a-z0-9])?$')
                  namespace:
                    description: By default, this resource's own. A cluster in another must list this one in its `tenants`.
                    maxLength: 63
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a namespace: up to 63 lower-case letters, digits and inner hyphens'
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: cannot be changed; make a new resource instead
                  rule: self == oldSelf
              config:
                description: Topic settings, under Kafka's names.
                properties:
                  guichet.deduplication.window.ms:
                    nullable: true
                    x-kubernetes-int-or-string: true
                  guichet.max.bytes.per.partition:
                    nullable: true
                    x-kubernetes-int-or-string: true
                  retention.bytes:
                    nullable: true
                    x-kubernetes-int-or-string: true
                  retention.ms:
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deduplicationWindow:
                description: How long share groups skip repeats of a guichet-dedup-id in a partition. Zero turns that off. It needs feature level 2. From 0s to 7d. By default 5m.
                maxLength: 60
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 500ms, 30s, 5m or 7d
                  rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
              deletionPolicy:
                default: Retain
                description: Whether the topic outlives this resource.
                enum:
                - Retain
                - Delete
                type: string
              maxBytesPerPartition:
                description: The size past which a partition refuses produces. By default Unlimited.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a size above zero such as 500Mi or 10Gi
                  rule: type(self) == int || self.matches(r'^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$')
                - message: must be above zero
                  rule: 'type(self) == int ? self > 0 : self.matches(''[1-9]'')'
              partitions:
                description: The number of partitions. It can only grow.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
              replicationFactor:
                description: |-
                  Copies of each partition. It can rise or fall. By default it follows the number of brokers,
                  up to 3.
                format: int32
                maximum: 9.0
                minimum: 1.0
                nullable: true
                type: integer
              retention:
                description: When old records are deleted.
                nullable: true
                properties:
                  sizePerPartition:
                    description: The size past which a partition loses its oldest records. By default the cluster's `log.retention.bytes`, which starts at Unlimited. A dead-letter topic's default is Unlimited.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size above zero such as 500Mi or 10Gi
                      rule: type(self) == int || self.matches(r'^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$')
                    - message: must be above zero
                      rule: 'type(self) == int ? self > 0 : self.matches(''[1-9]'')'
                  time:
                    description: How long records are kept. A duration, or Unlimited. By default the cluster's `log.retention.ms`, which starts at 7d. A dead-letter topic's default is Unlimited.
                    maxLength: 60
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be Unlimited or a duration such as 7d
                      rule: self.matches(r'^(Unlimited|([0-9]{1,10}(ms|s|m|h|d)){1,5})$')
                type: object
              topicName:
                description: |-
                  The Kafka name, which may have capitals and `_`. By default, the resource's. It cannot be
                  changed.
                maxLength: 249
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: 'must be a topic name: up to 249 letters, digits, dots, hyphens and underscores'
                  rule: self.matches(r'^(\.{0,2}[-a-zA-Z0-9_]|\.{3})[-a-zA-Z0-9_.]*$')
            required:
            - clusterRef
            - partitions
            type: object
            x-kubernetes-validations:
            - fieldPath: .partitions
              message: a topic cannot lose partitions
              rule: self.partitions >= oldSelf.partitions
            - fieldPath: .config
              message: set spec.deduplicationWindow instead of guichet.deduplication.window.ms
              rule: '!has(self.config) || !has(self.config.guichet__dot__deduplication__dot__window__dot__ms)'
            - fieldPath: .config
              message: set spec.maxBytesPerPartition instead of guichet.max.bytes.per.partition
              rule: '!has(self.config) || !has(self.config.guichet__dot__max__dot__bytes__dot__per__dot__partition)'
            - fieldPath: .retention.sizePerPartition
              message: config sets retention.bytes too; keep one of the two
              rule: '!has(self.config) || !has(self.config.retention__dot__bytes) || !self.?retention.sizePerPartition.hasValue()'
            - fieldPath: .retention.time
              message: config sets retention.ms too; keep one of the two
              rule: '!has(self.config) || !has(self.config.retention__dot__ms) || !self.?retention.time.hasValue()'
          status:
            default:
              conditions:
              - lastTransitionTime: 1970-01-01T00:00:00Z
                message: The operator has not seen this resource yet. If this lasts, check that it runs and watches this namespace.
                reason: WaitingForOperator
                status: Unknown
                type: Ready
              observedGeneration: 0
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready says whether a client can use this now. The others say what is amiss.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              movingPartitions:
                description: Partitions that are moving to other brokers.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              offlinePartitions:
                description: Partitions without a leader.
                format: int64
                nullable: true
                type: integer
              partitions:
                description: The number of partitions.
                format: int64
                nullable: true
                type: integer
              replicationFactor:
                description: The intended copies of each partition.
                format: int64
                nullable: true
                type: integer
              topicId:
                description: Kafka's id of the topic.
                nullable: true
                type: string
              underReplicatedPartitions:
                description: Partitions with a replica that is down or behind.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Topic
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.topicName
          message: cannot be changed; make a new resource instead
          rule: '(has(self.spec.topicName) ? self.spec.topicName : self.metadata.name) == (has(oldSelf.spec.topicName) ? oldSelf.spec.topicName : self.metadata.name)'
        - message: 'metadata.name is not a topic name: up to 249 letters, digits, dots, hyphens and underscores'
          rule: has(self.spec.topicName) || size(self.metadata.name) <= 249
    served: true
    storage: true
    subresources:
      status: {}
