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
    - jsonPath: .status.records.archived
      name: Archived
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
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
              clusterRef:
                description: The BrokerCluster, in the same namespace. It cannot be changed.
                properties:
                  name:
                    maxLength: 50
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: cannot be changed; make a new resource instead
                  rule: self == oldSelf
              deletionPolicy:
                default: Retain
                description: What deleting this resource does to the group's record of what is settled.
                enum:
                - Retain
                - Delete
                type: string
              deliveryLimit:
                default: 5
                description: How many times a record is tried.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
              groupId:
                description: The workers' `group.id`; by default, the resource's name. It cannot be changed.
                maxLength: 255
                nullable: true
                pattern: ^[^\x00-\x20\x7f]([^\x00-\x1f\x7f]*[^\x00-\x20\x7f])?$
                type: string
              lockDuration:
                default: 30s
                description: 'How long a worker may hold a record before it goes to another: 1s to 12h.'
                maxLength: 60
                pattern: ^([0-9]{1,10}(ms|s|m|h|d)){1,5}$
                type: string
                x-kubernetes-validations:
                - message: must be between 1s and 12h
                  rule: '!self.contains(''d'') && duration(self) >= duration(''1s'') && duration(self) <= duration(''12h'')'
              maxInFlightPerPartition:
                default: 100000
                description: How many records of one partition the workers may hold at once.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
              startFrom:
                default: Earliest
                description: Earliest, Latest, or a duration back such as 2h. Counts only when a topic is first tracked.
                maxLength: 60
                pattern: ^(Earliest|Latest|([0-9]{1,10}(ms|s|m|h|d)){1,5})$
                type: string
              topics:
                description: Kafka topic names. They are tracked from now on, before any worker has joined.
                items:
                  maxLength: 249
                  pattern: ^(\.{0,2}[-a-zA-Z0-9_]|\.{3})[-a-zA-Z0-9_.]*$
                  type: string
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-list-type: set
            required:
            - clusterRef
            - topics
            type: object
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
              members:
                description: The number of workers.
                format: int64
                nullable: true
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              oldestUnsettled:
                description: When the oldest record that is not settled was written.
                format: date-time
                nullable: true
                type: string
              records:
                description: The number of records in each state.
                nullable: true
                properties:
                  acknowledged:
                    default: 0
                    format: int64
                    type: integer
                  acquired:
                    default: 0
                    format: int64
                    type: integer
                  archived:
                    default: 0
                    format: int64
                    type: integer
                  available:
                    default: 0
                    format: int64
                    type: integer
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
