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
                description: Scales the workers to the held and deliverable records.
                nullable: true
                properties:
                  backlogPerReplica:
                    default: 100
                    description: The target records per replica.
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
                    description: WhenIdle scales down only while no record is held, which suits long jobs.
                    enum:
                    - Always
                    - WhenIdle
                    type: string
                  scaleDownDelay:
                    default: 5m
                    description: How long fewer replicas must suffice before scaling down.
                    maxLength: 60
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                  targetRef:
                    description: The `apiVersion`, `kind` and `name` of a workload in this namespace with a scale subresource.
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
                description: Where rejected and exhausted records are copied.
                properties:
                  enabled:
                    default: true
                    description: If false, such records are archived without a copy.
                    type: boolean
                  topic:
                    description: By default `<group>-dead`. It is created if missing, and cannot be among `topics`.
                    maxLength: 249
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a topic name: up to 249 letters, digits, dots, hyphens and underscores'
                      rule: self.matches(r'^(\.{0,2}[-a-zA-Z0-9_]|\.{3})[-a-zA-Z0-9_.]*$')
                type: object
              deletionPolicy:
                default: Retain
                description: |-
                  Whether the group's progress outlives this resource. Either way, it stops holding back
                  retention.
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
                description: Whether a transaction's records are delivered only after it commits.
                enum:
                - ReadCommitted
                - ReadUncommitted
                type: string
              lockDuration:
                default: 30s
                description: How long a worker may hold a record without renewing its lock. From 1s to 12h.
                maxLength: 60
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 500ms, 30s, 5m or 7d
                  rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                - message: must be between 1s and 12h
                  rule: '!self.contains(''d'') && duration(self) >= duration(''1s'') && duration(self) <= duration(''12h'')'
              maxInFlight:
                description: How many records all workers together may hold. By default Unlimited.
                format: int32
                maximum: 1000000000.0
                minimum: 1.0
                nullable: true
                type: integer
              maxInFlightPerPartition:
                default: 100000
                description: How many records of one partition may be held.
                format: int32
                maximum: 10000000.0
                minimum: 1.0
                type: integer
              ordering:
                default: None
                description: Key ordering delivers each key's records one at a time, in partition order.
                enum:
                - None
                - Key
                type: string
              paused:
                default: false
                description: Stops delivery. Acknowledgements still count.
                type: boolean
              rateLimit:
                description: Limits the whole group's delivery rate.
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
                    description: The most deliveries in any one period. By default Unlimited.
                    format: int32
                    maximum: 1000000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              retainUnsettled:
                default: true
                description: Whether retention and compaction spare unsettled records.
                type: boolean
              retry:
                default:
                  initialDelay: 1s
                  maxDelay: 15m
                  multiplier: 4.0
                description: The backoff for failed records.
                properties:
                  initialDelay:
                    default: 1s
                    description: The wait before the second delivery. Zero turns off all backoff. From 0s to 7d.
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
                    description: The factor by which each wait grows.
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                type: object
              startFrom:
                default: Earliest
                description: Where a share group starts on a newly tracked topic. Earliest, Latest, or a duration back such as 2h.
                maxLength: 60
                type: string
                x-kubernetes-validations:
                - message: must be Earliest, Latest or a duration such as 2h
                  rule: self.matches(r'^(Earliest|Latest|([0-9]{1,10}(ms|s|m|h|d)){1,5})$')
              topics:
                description: Kafka topic names. They are tracked even before a worker joins.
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
                    description: The current need, or the highest since `surplusSince`.
                    format: int32
                    type: integer
                  replicas:
                    description: The workload's replica count.
                    format: int32
                    type: integer
                  surplusSince:
                    description: Since when fewer replicas have sufficed.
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
                description: Available records by priority, once a priority other than 4 has appeared.
                nullable: true
                type: object
              backlog:
                description: 'Unsettled records: those available, acquired, delayed, blocked or archiving.'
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
                description: Bytes that `retainUnsettled` keeps past retention.
                format: int64
                nullable: true
                type: integer
              limited:
                description: Why `rateLimit` or `maxInFlight` is holding records back.
                nullable: true
                type: string
              losses:
                description: Increases in `records.lost`.
                nullable: true
                properties:
                  lastNoticed:
                    description: When it last rose.
                    format: date-time
                    nullable: true
                    type: string
                  noted:
                    default: 0
                    description: Its last known value.
                    format: int64
                    type: integer
                  recent:
                    default: 0
                    description: The increase, which resets after a day without one.
                    format: int64
                    type: integer
                type: object
              members:
                description: The number of workers.
                format: int64
                nullable: true
                type: integer
              notes:
                description: Why records or producers are held up, and what to do.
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
                description: When the oldest unsettled record was written, or its producer's delay ended.
                format: date-time
                nullable: true
                type: string
              pause:
                description: Present from `guichet pause` until `guichet resume`, whatever `spec.paused` says.
                nullable: true
                properties:
                  by:
                    default: ''
                    description: Who paused the group.
                    type: string
                  since:
                    description: When it was paused.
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
                    description: Accepted by a worker.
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
                    description: Archived and copied to the dead-letter topic.
                    format: int64
                    type: integer
                  delayed:
                    default: 0
                    description: Waiting for a retry or a producer's delay.
                    format: int64
                    type: integer
                  duplicates:
                    default: 0
                    description: Not delivered, because an earlier record had their guichet-dedup-id.
                    format: int64
                    type: integer
                  expired:
                    default: 0
                    description: Archived because their time to live passed.
                    format: int64
                    type: integer
                  forgottenDedupIds:
                    default: 0
                    description: De-duplication ids forgotten early, for lack of room.
                    format: int64
                    type: integer
                  lost:
                    default: 0
                    description: Deleted before they were settled.
                    format: int64
                    type: integer
                  outstandingLetters:
                    description: Dead letters that are neither redriven nor discarded.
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
                    description: Delivered without a duplicate check, because their id was unusable.
                    format: int64
                    type: integer
                  unreadableDelays:
                    default: 0
                    description: Records whose header was ignored, because it was unreadable or needs a higher feature level.
                    format: int64
                    type: integer
                type: object
              tenants:
                description: The tenants that have available records.
                nullable: true
                properties:
                  count:
                    default: 0
                    description: Their number. Across partitions, it is an estimate above 127.
                    format: int64
                    type: integer
                  largest:
                    default: []
                    description: Up to five, the largest first.
                    items:
                      properties:
                        available:
                          default: 0
                          description: Its available records.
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
