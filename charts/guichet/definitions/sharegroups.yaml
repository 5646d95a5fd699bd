# Generated from crds/src. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: sharegroups.guichet.dev
spec:
  group: guichet.dev
  names:
    categories:
    - guichet
    kind: ShareGroup
    plural: sharegroups
    singular: sharegroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.members
      name: Members
      type: integer
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.oldestUnsettled
      name: Oldest
      type: date
    - jsonPath: .status.records.acquired
      name: Acquired
      priority: 1
      type: integer
    - jsonPath: .status.records.delayed
      name: Delayed
      priority: 1
      type: integer
    - jsonPath: .status.records.outstandingLetters
      name: Dead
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
        description: 'A queue: workers with this group id share the records of its topics.'
        properties:
          spec:
            description: What the queue should be.
            properties:
              autoscale:
                description: Sizes the workers to the records that are held or deliverable.
                nullable: true
                properties:
                  backlogPerReplica:
                    default: 100
                    description: One replica is wanted for this many records.
                    format: int32
                    maximum: 1000000000.0
                    minimum: 1.0
                    type: integer
                  maxReplicas:
                    description: The most replicas.
                    format: int32
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  minReplicas:
                    default: 0
                    description: The fewest replicas.
                    format: int32
                    maximum: 100000.0
                    minimum: 0.0
                    type: integer
                  scaleDown:
                    default: Always
                    description: With WhenIdle, replicas are taken away only while no record is held.
                    enum:
                    - Always
                    - WhenIdle
                    type: string
                  scaleDownDelay:
                    default: 5m
                    description: How long fewer replicas must have been enough before any is taken away.
                    maxLength: 60
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                  targetRef:
                    description: A workload in this namespace that has a scale subresource.
                    properties:
                      apiVersion:
                        description: Such as `apps/v1`.
                        maxLength: 317
                        type: string
                        x-kubernetes-validations:
                        - message: must be an API version such as apps/v1
                          rule: self.matches(r'^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$')
                      kind:
                        description: Such as `Deployment`.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: must be a kind such as Deployment
                          rule: self.matches(r'^[A-Z][A-Za-z0-9]*$')
                      name:
                        description: Its name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a Kubernetes name: up to 253 lower-case letters, digits, dots and hyphens'
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    required:
                    - apiVersion
                    - kind
                    - name
                    type: object
                required:
                - maxReplicas
                - targetRef
                type: object
                x-kubernetes-validations:
                - fieldPath: .minReplicas
                  message: must not be above maxReplicas
                  rule: self.minReplicas <= self.maxReplicas
                - fieldPath: .targetRef.apiVersion
                  message: must be that of the workers, not of Guichet's own resources
                  rule: '!self.targetRef.apiVersion.startsWith(''guichet.dev/'')'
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
              deadLetter:
                default:
                  enabled: true
                description: Where rejected records, and those that ran out of tries, are copied.
                properties:
                  enabled:
                    default: true
                    description: If false, such records are archived without a copy.
                    type: boolean
                  topic:
                    description: By default the group's id followed by `-dead`. Made if missing, with unlimited retention.
                    maxLength: 249
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a topic name: up to 249 letters, digits, dots, hyphens and underscores'
                      rule: self.matches(r'^(\.{0,2}[-a-zA-Z0-9_]|\.{3})[-a-zA-Z0-9_.]*$')
                type: object
              deletionPolicy:
                default: Retain
                description: What deleting this resource does to the group's record of what is settled.
                enum:
                - Retain
                - Delete
                type: string
              deliveryLimit:
                default: 5
                description: How many times a record is delivered before it is given up.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
              groupId:
                description: The workers' `group.id`; by default, the resource's name. It cannot be changed.
                maxLength: 255
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: 'must be a group id: up to 255 characters, with no control codes and no spaces around them'
                  rule: self.matches(r'^[^\x00-\x20\x7f]([^\x00-\x1f\x7f]*[^\x00-\x20\x7f])?$')
              isolationLevel:
                default: ReadCommitted
                description: Whether a record of a transaction goes out only once that has committed, or at once.
                enum:
                - ReadCommitted
                - ReadUncommitted
                type: string
              lockDuration:
                default: 30s
                description: How long a worker may hold a record without renewing it, before it goes to another. From 1s to 12h.
                maxLength: 60
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 500ms, 30s, 5m or 7d
                  rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                - message: must be between 1s and 12h
                  rule: '!self.contains(''d'') && duration(self) >= duration(''1s'') && duration(self) <= duration(''12h'')'
              maxInFlight:
                description: How many records the workers may hold at once, over all partitions and brokers. By default Unlimited.
                format: int32
                maximum: 1000000000.0
                minimum: 1.0
                nullable: true
                type: integer
              maxInFlightPerPartition:
                default: 100000
                description: How many records of one partition the workers may hold at once.
                format: int32
                maximum: 10000000.0
                minimum: 1.0
                type: integer
              ordering:
                default: None
                description: By key, one record of a key is out at a time, in the order of its partition.
                enum:
                - None
                - Key
                type: string
              paused:
                default: false
                description: Stops delivery. Acknowledgements still count.
                type: boolean
              rateLimit:
                description: How fast records are delivered, to all workers together.
                nullable: true
                properties:
                  per:
                    description: The period of the rate limit. From 1s to 1h. By default 1s.
                    maxLength: 60
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                    - message: must be between 1s and 1h
                      rule: '!self.contains(''d'') && duration(self) >= duration(''1s'') && duration(self) <= duration(''1h'')'
                  records:
                    description: How many deliveries the group may have in any one period, over all partitions and brokers. By default Unlimited.
                    format: int32
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              retainUnsettled:
                default: true
                description: Whether retention and compaction spare what the group has not settled.
                type: boolean
              retry:
                default:
                  initialDelay: 1s
                  maxDelay: 15m
                  multiplier: 4.0
                description: How long a record that failed waits for its next try.
                properties:
                  initialDelay:
                    default: 1s
                    description: How long a record waits before its second delivery. With zero, no delivery waits. From 0s to 7d.
                    maxLength: 60
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                  maxDelay:
                    default: 15m
                    description: The longest wait before a delivery. From 0s to 7d.
                    maxLength: 60
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                  multiplier:
                    default: 4.0
                    description: Each further wait is this many times the one before.
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                type: object
              startFrom:
                default: Earliest
                description: Where a share group starts on a topic that it does not track yet. Earliest, Latest, or a duration back such as 2h.
                maxLength: 60
                type: string
                x-kubernetes-validations:
                - message: must be Earliest, Latest or a duration such as 2h
                  rule: self.matches(r'^(Earliest|Latest|([0-9]{1,10}(ms|s|m|h|d)){1,5})$')
              topics:
                description: Kafka topic names. They are tracked from now on, before any worker has joined.
                items:
                  maxLength: 249
                  type: string
                  x-kubernetes-validations:
                  - message: 'must be a topic name: up to 249 letters, digits, dots, hyphens and underscores'
                    rule: self.matches(r'^(\.{0,2}[-a-zA-Z0-9_]|\.{3})[-a-zA-Z0-9_.]*$')
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-list-type: set
            required:
            - clusterRef
            - topics
            type: object
            x-kubernetes-validations:
            - fieldPath: .deadLetter.topic
              message: is among the group's own topics, so dead letters would come back for ever
              rule: '!self.deadLetter.enabled || !has(self.deadLetter.topic) || !(self.deadLetter.topic in self.topics)'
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
              autoscale:
                description: What autoscaling last decided.
                nullable: true
                properties:
                  neededReplicas:
                    description: The most that was needed since `surplusSince`, or what is needed now.
                    format: int32
                    type: integer
                  replicas:
                    description: What the target is set to.
                    format: int32
                    type: integer
                  surplusSince:
                    description: Since when fewer replicas would have done.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - neededReplicas
                - replicas
                type: object
              availableByPriority:
                additionalProperties:
                  format: int64
                  type: integer
                description: The available records by priority, once there has been another priority than 4.
                nullable: true
                type: object
              backlog:
                description: Records that are not settled yet. Absent while a partition does not answer.
                format: int64
                nullable: true
                type: integer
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
              heldBackBytes:
                description: What retention would have deleted, but for this group's `retainUnsettled`.
                format: int64
                nullable: true
                type: integer
              limited:
                description: Why `rateLimit` or `maxInFlight` keeps workers from available records, while it does.
                nullable: true
                type: string
              losses:
                description: The rises of `records.lost`.
                nullable: true
                properties:
                  lastNoticed:
                    description: When it was last seen to rise.
                    format: date-time
                    nullable: true
                    type: string
                  noted:
                    default: 0
                    description: What it was when it was last known.
                    format: int64
                    type: integer
                  recent:
                    default: 0
                    description: By how much it has risen. This is 0 again after a day without a rise.
                    format: int64
                    type: integer
                type: object
              members:
                description: The number of workers.
                format: int64
                nullable: true
                type: integer
              notes:
                description: Why records or producers are held up and what to do, while they are.
                items:
                  type: string
                nullable: true
                type: array
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              oldestUnsettled:
                description: When the oldest unsettled record was written, or came due if its producer delayed it.
                format: date-time
                nullable: true
                type: string
              pause:
                description: Present from `guichet pause` until `guichet resume`, whatever `spec.paused` says.
                nullable: true
                properties:
                  by:
                    default: ''
                    description: The user who paused the group, or "an administrator".
                    type: string
                  since:
                    description: When that was.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              records:
                description: The number of records in each state.
                nullable: true
                properties:
                  acknowledged:
                    default: 0
                    description: Accepted, since the group began to track their topic.
                    format: int64
                    type: integer
                  acquired:
                    default: 0
                    description: Held by a worker.
                    format: int64
                    type: integer
                  archived:
                    default: 0
                    description: Given up on, with or without a dead letter.
                    format: int64
                    type: integer
                  archiving:
                    default: 0
                    description: Waiting for their dead letter to be written.
                    format: int64
                    type: integer
                  available:
                    default: 0
                    description: Waiting for a worker.
                    format: int64
                    type: integer
                  beforeStart:
                    default: 0
                    description: Never delivered, because a worker started the group past them before it was declared.
                    format: int64
                    type: integer
                  blocked:
                    default: 0
                    description: Behind another record of their key, or in an open transaction.
                    format: int64
                    type: integer
                  deadLettered:
                    default: 0
                    description: Those of the archived that were copied to the dead-letter topic.
                    format: int64
                    type: integer
                  delayed:
                    default: 0
                    description: Waiting for a retry, or for the time that the producer asked for.
                    format: int64
                    type: integer
                  duplicates:
                    default: 0
                    description: Not delivered, because an earlier record had their guichet-dedup-id.
                    format: int64
                    type: integer
                  expired:
                    default: 0
                    description: Those of the archived whose time to live had passed.
                    format: int64
                    type: integer
                  forgottenDedupIds:
                    default: 0
                    description: Ids that a partition forgot within their window, because it had too many.
                    format: int64
                    type: integer
                  lost:
                    default: 0
                    description: Deleted before they were settled.
                    format: int64
                    type: integer
                  outstandingLetters:
                    description: The dead letters that are neither redriven nor discarded. Absent while that is unknown.
                    format: int64
                    nullable: true
                    type: integer
                  skipped:
                    default: 0
                    description: Passed over by an administrator.
                    format: int64
                    type: integer
                  uncheckedDedupIds:
                    default: 0
                    description: Delivered whether or not they were duplicates, because their id could not be used.
                    format: int64
                    type: integer
                  unreadableDelays:
                    default: 0
                    description: With a header that was ignored, because its value could not be read or the feature level lacks it.
                    format: int64
                    type: integer
                type: object
              tenants:
                description: The tenants that have available records, while there are any.
                nullable: true
                properties:
                  count:
                    default: 0
                    description: How many there are. Over several partitions, more than 127 is an estimate.
                    format: int64
                    type: integer
                  largest:
                    default: []
                    description: Up to five, the largest first.
                    items:
                      properties:
                        available:
                          default: 0
                          description: Its records that wait for a worker.
                          format: int64
                          type: integer
                        name:
                          default: ''
                          description: Its guichet-tenant header, cut to 64 bytes.
                          type: string
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        title: ShareGroup
        type: object
        x-kubernetes-validations:
        - fieldPath: .spec.groupId
          message: cannot be changed; make a new resource instead
          rule: '(has(self.spec.groupId) ? self.spec.groupId : self.metadata.name) == (has(oldSelf.spec.groupId) ? oldSelf.spec.groupId : self.metadata.name)'
    served: true
    storage: true
    subresources:
      status: {}
