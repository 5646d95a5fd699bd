# Generated from crds/src. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: brokerclusters.guichet.dev
spec:
  group: guichet.dev
  names:
    categories:
    - guichet
    kind: BrokerCluster
    plural: brokerclusters
    singular: brokercluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Brokers
      type: integer
    - jsonPath: .status.readyReplicas
      name: Serving
      type: integer
    - jsonPath: .status.underReplicatedPartitions
      name: Under-replicated
      type: integer
    - jsonPath: .status.featureLevel
      name: Level
      priority: 1
      type: integer
    - jsonPath: .status.bootstrapServers
      name: Bootstrap
      priority: 1
      type: string
    - jsonPath: .status.externalBootstrapServers
      name: External
      priority: 1
      type: string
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
        description: 'Brokers that Kafka clients reach at the Service of this name: port 9093, or 9092 without TLS.'
        properties:
          spec:
            description: What the cluster should be.
            properties:
              archive:
                description: Continuous backup to object storage. It needs feature level 2. A change restarts the pods.
                nullable: true
                properties:
                  interval:
                    default: 1m
                    description: The time between restore points. At least 1s.
                    maxLength: 60
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                  podIdentity:
                    default: false
                    description: Uses the pod's cloud identity instead of a Secret.
                    type: boolean
                  retention:
                    default: 30d
                    description: How far back a restore can go.
                    maxLength: 60
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 500ms, 30s, 5m or 7d
                      rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                  secretName:
                    description: A Secret with only the store's keys.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a Kubernetes name: up to 253 lower-case letters, digits, dots and hyphens'
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  url:
                    description: An `s3://`, `gs://` or `az://` URL. `guichet dev` also takes `file://`.
                    maxLength: 1024
                    type: string
                required:
                - url
                type: object
                x-kubernetes-validations:
                - fieldPath: .url
                  message: must be s3://, gs:// or az://, a bucket, and perhaps a path
                  rule: self.url.matches('^(s3|gs|az)://[A-Za-z0-9._-]+(/[^/?#]+)*/?$')
                - message: give either secretName or podIdentity
                  rule: has(self.secretName) != self.podIdentity
              config:
                description: Broker settings, under Kafka's names.
                properties:
                  guichet.handover.timeout.ms:
                    nullable: true
                    x-kubernetes-int-or-string: true
                  guichet.rebalance.automatic:
                    nullable: true
                    x-kubernetes-int-or-string: true
                  guichet.rebalance.max.bytes.per.second:
                    nullable: true
                    x-kubernetes-int-or-string: true
                  guichet.undeclared.groups:
                    nullable: true
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              external:
                description: |-
                  A listener for clients outside Kubernetes, protected by `security`. Adding or removing it
                  restarts the pods.
                nullable: true
                properties:
                  allowUnauthenticated:
                    default: false
                    description: Permits this listener without logins, which gives its clients every right.
                    type: boolean
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for each broker's Service.
                    type: object
                  brokers:
                    description: Overrides for individual brokers.
                    items:
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          description: Overrides the shared annotations.
                          type: object
                        host:
                          description: The advertised name or IP address. By default, the node's or load balancer's.
                          maxLength: 253
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be a host name in lower case or an IP address, without a port
                            rule: self.matches(r'^(([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.)*[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7})$')
                        httpNodePort:
                          description: Like `nodePort`, for the SQS API.
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        id:
                          description: The number in the broker's pod name.
                          format: int32
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                        nodePort:
                          description: The node port. By default, Kubernetes chooses.
                          format: int32
                          maximum: 65535.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      required:
                      - id
                      type: object
                    maxItems: 256
                    nullable: true
                    type: array
                    x-kubernetes-list-map-keys:
                    - id
                    x-kubernetes-list-type: map
                  tls:
                    description: A certificate that replaces that of `security.tls` for outside clients.
                    nullable: true
                    properties:
                      secretName:
                        description: A Secret with `tls.crt`, `tls.key` and optionally `ca.crt`, valid for every external host.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a Kubernetes name: up to 253 lower-case letters, digits, dots and hyphens'
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    required:
                    - secretName
                    type: object
                  type:
                    description: The type of each broker's Service.
                    enum:
                    - NodePort
                    - LoadBalancer
                    type: string
                required:
                - type
                type: object
              handoverTimeout:
                default: 30s
                description: How long a planned change of leader waits for the records that workers hold. From 0s to 12h.
                maxLength: 60
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 500ms, 30s, 5m or 7d
                  rule: self.matches(r'^([0-9]{1,10}(ms|s|m|h|d)){1,5}$')
                - message: must be between 0s and 12h
                  rule: '!self.contains(''d'') && duration(self) >= duration(''0s'') && duration(self) <= duration(''12h'')'
              http:
                description: Port 9095, for the console, SQS and users' commands, protected by `security`.
                nullable: true
                properties:
                  enabled:
                    description: By default, true if the cluster requires logins. A change restarts the pods.
                    nullable: true
                    type: boolean
                type: object
              image:
                description: The brokers' image. By default, the chart's.
                nullable: true
                type: string
              networkPolicy:
                default:
                  enabled: true
                description: The brokers' NetworkPolicy. Only brokers and the operator may reach the peer and admin port.
                properties:
                  clientsFrom:
                    description: |-
                      A NetworkPolicy `from` for the client and metrics ports, but not for outside access. By
                      default, the cluster's and tenants' namespaces.
                    items:
                      description: NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain combinations of fields are allowed
                      properties:
                        ipBlock:
                          description: ipBlock defines policy on a particular IPBlock. If this field is set then neither of the other fields can be.
                          properties:
                            cidr:
                              description: cidr is a string representing the IPBlock Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                              type: string
                            except:
                              description: except is a slice of CIDRs that should not be included within an IPBlock Valid examples are "192.168.1.0/24" or "2001:db8::/64" Except values will be rejected if they are outside the cidr range
                              items:
                                type: string
                              type: array
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          description: |-
                            namespaceSelector selects namespaces using cluster-scoped labels. This field follows standard label selector semantics; if present but empty, it selects all namespaces.

                            If podSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the namespaces selected by namespaceSelector. Otherwise it selects all pods in the namespaces selected by namespaceSelector.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                        podSelector:
                          description: |-
                            podSelector is a label selector which selects pods. This field follows standard label selector semantics; if present but empty, it selects all pods.

                            If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects the pods matching podSelector in the Namespaces selected by NamespaceSelector. Otherwise it selects the pods matching podSelector in the policy's own namespace.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                              items:
                                description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                      type: object
                    nullable: true
                    type: array
                  enabled:
                    default: true
                    description: Whether the operator creates it.
                    type: boolean
                type: object
              podTemplate:
                description: A partial pod template, merged over the operator's. The container is named `broker`.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rackLabel:
                default: topology.kubernetes.io/zone
                description: The node label over whose values pods and replicas are spread.
                type: string
              rebalance:
                default:
                  automatic: true
                  maxBytesPerSecond: 64Mi
                description: How replicas move between brokers.
                properties:
                  automatic:
                    default: true
                    description: Whether replicas move to balance the brokers. Drains and replication factor changes happen regardless.
                    type: boolean
                  maxBytesPerSecond:
                    default: 64Mi
                    description: How fast each broker sends data to new replicas.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size above zero such as 500Mi or 10Gi
                      rule: type(self) == int || self.matches(r'^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$')
                    - message: must be above zero
                      rule: 'type(self) == int ? self > 0 : self.matches(''[1-9]'')'
                type: object
              reconcilePaused:
                default: false
                description: |-
                  Leaves pods, volumes and settings alone. The status, certificates and `tenants` are still
                  updated.
                type: boolean
              replicas:
                description: The number of brokers. It takes three to survive the loss of one.
                format: int32
                maximum: 256.0
                minimum: 1.0
                type: integer
              resources:
                description: Each broker's CPU and memory. By default, requests of 50m and 128Mi, and no limits.
                nullable: true
                properties:
                  claims:
                    description: |-
                      Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                      This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                      This field is immutable. It can only be set for containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: Name must match the name of one entry in pod.spec.resourceClaims of the Pod where this field is used. It makes that resource available inside a container.
                          type: string
                        request:
                          description: Request is the name chosen for a request in the referenced claim. If empty, everything from the claim is made available, otherwise only the result of this request.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.\n\nThe serialization format is:\n\n``` <quantity>        ::= <signedNumber><suffix>\n\n\t(Note that <suffix> may be empty, from the \"\" case in <decimalSI>.)\n\n<digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= \"+\" | \"-\" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei\n\n\t(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)\n\n<decimalSI>       ::= m | \"\" | k | M | G | T | P | E\n\n\t(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)\n\n<decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ```\n\nNo matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.\n\nWhen a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.\n\nBefore serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:\n\n- No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.\n\nThe sign will be omitted unless the number is negative.\n\nExamples:\n\n- 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\"\n\nNote that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.\n\nNon-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)\n\nThis format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: 'Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/'
                    type: object
                  requests:
                    additionalProperties:
                      description: "Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.\n\nThe serialization format is:\n\n``` <quantity>        ::= <signedNumber><suffix>\n\n\t(Note that <suffix> may be empty, from the \"\" case in <decimalSI>.)\n\n<digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= \"+\" | \"-\" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei\n\n\t(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)\n\n<decimalSI>       ::= m | \"\" | k | M | G | T | P | E\n\n\t(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)\n\n<decimalExponent> ::= \"e\" <signedNumber> | \"E\" <signedNumber> ```\n\nNo matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.\n\nWhen a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.\n\nBefore serializing, Quantity will be put in \"canonical form\". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:\n\n- No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.\n\nThe sign will be omitted unless the number is negative.\n\nExamples:\n\n- 1.5 will be serialized as \"1500m\" - 1.5Gi will be serialized as \"1536Mi\"\n\nNote that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.\n\nNon-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)\n\nThis format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation."
                      x-kubernetes-int-or-string: true
                    description: 'Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/'
                    type: object
                type: object
              restoreFrom:
                description: The archive to restore. It is ignored if the volumes already hold a cluster.
                nullable: true
                properties:
                  podIdentity:
                    default: false
                    description: Uses the pod's cloud identity instead of a Secret.
                    type: boolean
                  secretName:
                    description: A Secret with only the store's keys.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a Kubernetes name: up to 253 lower-case letters, digits, dots and hyphens'
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  time:
                    description: Selects the last restore point up to this time. By default, the newest.
                    format: date-time
                    nullable: true
                    type: string
                  url:
                    description: An `s3://`, `gs://` or `az://` URL. `guichet dev` also takes `file://`.
                    maxLength: 1024
                    type: string
                required:
                - url
                type: object
                x-kubernetes-validations:
                - fieldPath: .url
                  message: must be s3://, gs:// or az://, a bucket, and perhaps a path
                  rule: self.url.matches('^(s3|gs|az)://[A-Za-z0-9._-]+(/[^/?#]+)*/?$')
                - message: give either secretName or podIdentity
                  rule: has(self.secretName) != self.podIdentity
              security:
                description: Encryption and logins. Both are on by default, and a change restarts the pods.
                nullable: true
                properties:
                  allowPlaintext:
                    default: false
                    description: |-
                      Opens port 9092, where anyone has every right. Unless `tls` or `authentication` is also set,
                      it turns off TLS and logins.
                    type: boolean
                  authentication:
                    description: Makes clients log in as a BrokerUser.
                    nullable: true
                    properties:
                      type:
                        default: ScramSha512
                        description: |-
                          The SASL mechanism in users' Secrets. Brokers accept both. None keeps TLS, but gives every
                          client every right.
                        enum:
                        - ScramSha512
                        - ScramSha256
                        - None
                        type: string
                    type: object
                  tls:
                    description: TLS for clients on port 9093 instead of 9092, and mutual TLS among the brokers and operator.
                    nullable: true
                    properties:
                      caLifetime:
                        default: 3650d
                        description: Like `certificateLifetime`, for the certificate authority.
                        maxLength: 5
                        type: string
                        x-kubernetes-validations:
                        - message: must be a lifetime of 1 to 9999 hours or days, such as 12h or 90d
                          rule: self.matches(r'^[1-9][0-9]{0,3}[hd]$')
                      certificateLifetime:
                        default: 365d
                        description: |-
                          How long issued certificates last, from 1h to 9999d. They are renewed after two thirds of
                          that, or when this changes.
                        maxLength: 5
                        type: string
                        x-kubernetes-validations:
                        - message: must be a lifetime of 1 to 9999 hours or days, such as 12h or 90d
                          rule: self.matches(r'^[1-9][0-9]{0,3}[hd]$')
                      secretName:
                        description: |-
                          A Secret with `tls.crt`, `tls.key` and optionally `ca.crt`. By default, the operator issues
                          the certificate that clients see.
                        maxLength: 253
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a Kubernetes name: up to 253 lower-case letters, digits, dots and hyphens'
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    type: object
                type: object
              storage:
                description: Each broker's volume.
                properties:
                  deletionPolicy:
                    default: Retain
                    description: |-
                      Whether the volumes and certificate authority outlive the cluster or its namespace. A
                      recreated cluster reuses them.
                    enum:
                    - Retain
                    - Delete
                    type: string
                  size:
                    description: The size of each volume. It can only grow.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size above zero such as 500Mi or 10Gi
                      rule: type(self) == int || self.matches(r'^([0-9]{1,18})(\.[0-9]{1,3})?([KMGTP]i|[kMGTP])?$')
                    - message: must be above zero
                      rule: 'type(self) == int ? self > 0 : self.matches(''[1-9]'')'
                  storageClassName:
                    description: The volumes' storage class. It cannot be changed.
                    nullable: true
                    type: string
                required:
                - size
                type: object
                x-kubernetes-validations:
                - fieldPath: .size
                  message: volumes cannot shrink
                  rule: '!quantity(string(self.size)).isLessThan(quantity(string(oldSelf.size)))'
                - fieldPath: .storageClassName
                  message: cannot be changed
                  rule: has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
              tenants:
                default: []
                description: Other namespaces that may use this cluster. It needs feature level 2.
                items:
                  description: A namespace whose Topics, ShareGroups and BrokerUsers may name this cluster.
                  properties:
                    mayRead:
                      default: []
                      description: Other topics that it may consume. A trailing * or dot marks a prefix.
                      items:
                        maxLength: 249
                        pattern: ^([-a-zA-Z0-9_.]+\*?|\*)$
                        type: string
                      maxItems: 100
                      type: array
                    namespace:
                      description: Any namespace but the cluster's own.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: 'must be a namespace: up to 63 lower-case letters, digits and inner hyphens'
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    prefixes:
                      description: |-
                        The prefixes of its topics, groups and transactional ids. They must not overlap. By default,
                        the namespace and a dot.
                      items:
                        maxLength: 200
                        pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*\*?$
                        type: string
                      maxItems: 32
                      minItems: 1
                      nullable: true
                      type: array
                    quota:
                      description: The tenant's limits. By default, none.
                      nullable: true
                      properties:
                        consumeBytesPerSecond:
                          description: What its users together may fetch from each broker.
                          minimum: 1.0
                          nullable: true
                          pattern: ^([1-9][0-9]{0,17}(\.[0-9]{1,3})?|0\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))([KMGTP]i|[kMGTP])?$
                          x-kubernetes-int-or-string: true
                        partitions:
                          description: Its total partitions, including dead-letter topics.
                          format: int32
                          maximum: 200000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        produceBytesPerSecond:
                          description: What its users together may send to each broker.
                          minimum: 1.0
                          nullable: true
                          pattern: ^([1-9][0-9]{0,17}(\.[0-9]{1,3})?|0\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))([KMGTP]i|[kMGTP])?$
                          x-kubernetes-int-or-string: true
                        storage:
                          description: Its topics' total size, counting each partition once.
                          minimum: 1.0
                          nullable: true
                          pattern: ^([1-9][0-9]{0,17}(\.[0-9]{1,3})?|0\.([1-9][0-9]{0,2}|0[1-9][0-9]?|00[1-9]))([KMGTP]i|[kMGTP])?$
                          x-kubernetes-int-or-string: true
                      type: object
                  required:
                  - namespace
                  type: object
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - namespace
                x-kubernetes-list-type: map
              undeclaredGroups:
                default: Allow
                description: Whether a share group without a ShareGroup gets records.
                enum:
                - Allow
                - Wait
                type: string
              upgrade:
                default:
                  finalize: Automatic
                description: What happens once every broker runs a new release.
                properties:
                  finalize:
                    default: Automatic
                    description: |-
                      When the feature level rises, which prevents a downgrade: after 24 healthy hours
                      (Automatic), after the rollout (Now) or never (Manual).
                    enum:
                    - Automatic
                    - Now
                    - Manual
                    type: string
                type: object
            required:
            - replicas
            - storage
            type: object
            x-kubernetes-validations:
            - fieldPath: .config
              message: set spec.handoverTimeout instead of guichet.handover.timeout.ms
              rule: '!has(self.config) || !has(self.config.guichet__dot__handover__dot__timeout__dot__ms)'
            - fieldPath: .config
              message: set spec.rebalance.automatic instead of guichet.rebalance.automatic
              rule: '!has(self.config) || !has(self.config.guichet__dot__rebalance__dot__automatic)'
            - fieldPath: .config
              message: set spec.rebalance.maxBytesPerSecond instead of guichet.rebalance.max.bytes.per.second
              rule: '!has(self.config) || !has(self.config.guichet__dot__rebalance__dot__max__dot__bytes__dot__per__dot__second)'
            - fieldPath: .config
              message: set spec.undeclaredGroups instead of guichet.undeclared.groups
              rule: '!has(self.config) || !has(self.config.guichet__dot__undeclared__dot__groups)'
            - fieldPath: .external
              message: would give every right to whoever reaches it; let security require logins, or set external.allowUnauthenticated
              rule: '!has(self.external) || self.external.allowUnauthenticated || (self.?security.authentication.hasValue() ? self.security.authentication.type != ''None'' : self.?security.tls.hasValue() || !self.?security.allowPlaintext.orValue(false))'
            - fieldPath: .external.tls
              message: has no effect on an open cluster; set security.tls
              rule: '!self.?external.tls.hasValue() || self.?security.tls.hasValue() || !self.?security.allowPlaintext.orValue(false) || (self.?security.authentication.hasValue() ? self.security.authentication.type != ''None'' : self.?security.tls.hasValue() || !self.?security.allowPlaintext.orValue(false))'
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
              admitsAnybody:
                description: The NetworkPolicy admits anybody, as in release 0.1.0, until `clientsFrom` is set.
                nullable: true
                type: boolean
              archive:
                description: The state of the backup.
                nullable: true
                properties:
                  goodAsOf:
                    description: The time that the newest restore point reflects.
                    format: date-time
                    type: string
                required:
                - goodAsOf
                type: object
              bootstrapServers:
                description: The clients' `bootstrap.servers`, set once the cluster is first Ready.
                nullable: true
                type: string
              brokers:
                description: One entry per broker.
                items:
                  properties:
                    externalAddress:
                      description: Its advertised address outside Kubernetes.
                      nullable: true
                      type: string
                    id:
                      description: The number in its pod's name.
                      format: int32
                      type: integer
                    leaders:
                      description: How many partitions it leads.
                      format: int64
                      type: integer
                    pod:
                      description: Its pod's name.
                      type: string
                    rack:
                      description: Its node's value of `rackLabel`.
                      nullable: true
                      type: string
                    replicas:
                      description: How many replicas it holds.
                      format: int64
                      type: integer
                    state:
                      description: Its state.
                      enum:
                      - Joining
                      - Serving
                      - Draining
                      - Down
                      type: string
                  required:
                  - id
                  - leaders
                  - pod
                  - replicas
                  - state
                  type: object
                type: array
              caCertificate:
                description: The certificate authorities that clients trust, as PEM.
                nullable: true
                type: string
              clusterId:
                description: The cluster's permanent id.
                nullable: true
                type: string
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
              externalBootstrapServers:
                description: The `bootstrap.servers` for clients outside Kubernetes.
                nullable: true
                type: string
              externalHttpEndpoint:
                description: The SQS API's URL outside Kubernetes.
                nullable: true
                type: string
              featureLevel:
                description: The feature level in force. An image that lacks it is not rolled out.
                format: int64
                nullable: true
                type: integer
              httpEndpoint:
                description: The URL of the SQS API.
                nullable: true
                type: string
              logins:
                description: |-
                  Whether clients must log in. A cluster from release 0.1.0 without logins stays open and
                  Undecided until `security` decides.
                enum:
                - Required
                - NotRequired
                - Undecided
                - null
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status is about.
                format: int64
                nullable: true
                type: integer
              readyReplicas:
                default: 0
                description: How many brokers serve clients.
                format: int32
                type: integer
              reassignments:
                description: Partitions that are moving to other brokers.
                nullable: true
                properties:
                  moving:
                    description: Moves in progress.
                    format: int64
                    type: integer
                  waiting:
                    description: Moves waiting their turn.
                    format: int64
                    type: integer
                required:
                - moving
                - waiting
                type: object
              replicas:
                default: 0
                description: The number of broker pods.
                format: int32
                type: integer
              selector:
                description: Selects the broker pods.
                nullable: true
                type: string
              underReplicatedPartitions:
                description: Partitions with a replica that is down or behind.
                format: int64
                nullable: true
                type: integer
              upgrade:
                description: The next rise of the feature level, if there is one.
                nullable: true
                properties:
                  changes:
                    description: What starts at that level.
                    items:
                      type: string
                    type: array
                  finalizesAt:
                    description: When the level rises, if the cluster stays healthy.
                    format: date-time
                    nullable: true
                    type: string
                  image:
                    description: The image whose healthy hours are counted.
                    nullable: true
                    type: string
                  message:
                    description: When it comes, or what it waits for.
                    type: string
                  nextLevel:
                    description: The next level.
                    format: int64
                    type: integer
                  secondsLeft:
                    description: The healthy time still needed, shown while the cluster is unhealthy.
                    format: int64
                    nullable: true
                    type: integer
                required:
                - changes
                - message
                - nextLevel
                type: object
            type: object
        required:
        - spec
        title: BrokerCluster
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name is not a cluster name: up to 50 lower-case letters, digits and inner hyphens, a letter first'
          rule: size(self.metadata.name) <= 50 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
        - message: metadata.name must not end in -peers, -NUMBER-broker or -NUMBER-external, which name another cluster's Services
          rule: '!self.metadata.name.matches(''(-peers|-[0-9]+(-broker|-external))$'')'
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
