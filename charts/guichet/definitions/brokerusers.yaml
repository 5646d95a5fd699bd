# Generated from crds/src. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: brokerusers.guichet.dev
spec:
  group: guichet.dev
  names:
    categories:
    - guichet
    kind: BrokerUser
    plural: brokerusers
    singular: brokeruser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterRef.name
      name: Cluster
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
    - jsonPath: .spec.admin
      name: Admin
      priority: 1
      type: boolean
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
        description: A login and its rights. The Secret of this name gets what a client needs.
        properties:
          spec:
            description: What the user may do. All that is not granted is denied.
            properties:
              admin:
                default: false
                description: Grants everything, including cluster administration.
                type: boolean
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
              consume:
                default: []
                description: Groups that it may join, each with the topics that it may read.
                items:
                  properties:
                    group:
                      description: A share or consumer group's id. A trailing * matches a prefix.
                      maxLength: 255
                      type: string
                      x-kubernetes-validations:
                      - message: 'must be a group id: up to 255 characters, with no control codes and no spaces around them'
                        rule: self.matches(r'^[^\x00-\x20\x7f]([^\x00-\x1f\x7f]*[^\x00-\x20\x7f])?$')
                    topics:
                      description: Topic names. A trailing * matches a prefix.
                      items:
                        maxLength: 249
                        type: string
                        x-kubernetes-validations:
                        - message: must be a topic name, or the start of one followed by *
                          rule: self.matches(r'^([-a-zA-Z0-9_.]+\*?|\*)$')
                      maxItems: 100
                      minItems: 1
                      type: array
                  required:
                  - group
                  - topics
                  type: object
                maxItems: 100
                type: array
              create:
                description: |-
                  Topics and groups that it may create, use, alter and delete. A trailing * matches a prefix.
                  It needs feature level 2.
                items:
                  maxLength: 255
                  type: string
                  x-kubernetes-validations:
                  - message: must be a name with no control codes and no spaces around it, or the start of one followed by *
                    rule: self.matches(r'^([^\x00-\x20\x7f*]([^\x00-\x1f\x7f*]*[^\x00-\x20\x7f*])?\*?|\*)$')
                maxItems: 100
                nullable: true
                type: array
              observe:
                description: |-
                  Share groups whose figures it may see. A trailing * matches a prefix. It needs feature level
                  2.
                items:
                  maxLength: 255
                  type: string
                  x-kubernetes-validations:
                  - message: must be a name with no control codes and no spaces around it, or the start of one followed by *
                    rule: self.matches(r'^([^\x00-\x20\x7f*]([^\x00-\x1f\x7f*]*[^\x00-\x20\x7f*])?\*?|\*)$')
                maxItems: 100
                nullable: true
                type: array
              operate:
                description: |-
                  Share groups that it may observe and pause, and whose jobs and dead letters it may read and
                  manage. A trailing * matches a prefix. It needs feature level 2.
                items:
                  maxLength: 255
                  type: string
                  x-kubernetes-validations:
                  - message: must be a name with no control codes and no spaces around it, or the start of one followed by *
                    rule: self.matches(r'^([^\x00-\x20\x7f*]([^\x00-\x1f\x7f*]*[^\x00-\x20\x7f*])?\*?|\*)$')
                maxItems: 100
                nullable: true
                type: array
              produce:
                default: []
                description: Topics that it may write to. A trailing * matches a prefix.
                items:
                  maxLength: 249
                  type: string
                  x-kubernetes-validations:
                  - message: must be a topic name, or the start of one followed by *
                    rule: self.matches(r'^([-a-zA-Z0-9_.]+\*?|\*)$')
                maxItems: 100
                type: array
              quota:
                description: The user's limits. By default, none. It needs feature level 2.
                nullable: true
                properties:
                  connections:
                    description: Its open connections to each broker.
                    format: int32
                    maximum: 1000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  consumeBytesPerSecond:
                    description: What it may fetch from each broker.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size above zero such as 500Mi or 10Gi
                      rule: type(self) == int || self.matches(r'^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$')
                    - message: must be above zero
                      rule: 'type(self) == int ? self > 0 : self.matches(''[1-9]'')'
                  produceBytesPerSecond:
                    description: What it may send to each broker.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size above zero such as 500Mi or 10Gi
                      rule: type(self) == int || self.matches(r'^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$')
                    - message: must be above zero
                      rule: 'type(self) == int ? self > 0 : self.matches(''[1-9]'')'
                type: object
              transactionalIds:
                description: Transactional ids that it may use. A trailing * matches a prefix. It needs feature level 2.
                items:
                  maxLength: 255
                  type: string
                  x-kubernetes-validations:
                  - message: must be a name with no control codes and no spaces around it, or the start of one followed by *
                    rule: self.matches(r'^([^\x00-\x20\x7f*]([^\x00-\x1f\x7f*]*[^\x00-\x20\x7f*])?\*?|\*)$')
                maxItems: 100
                nullable: true
                type: array
            required:
            - clusterRef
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
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              secretName:
                description: The Secret with `username`, `password`, `ca.crt` and `bootstrap.servers`.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: BrokerUser
        type: object
    served: true
    storage: true
    subresources:
      status: {}
