# What a cluster for real work is likely to set. docs/resources.md has every field.
apiVersion: guichet.dev/v1
kind: BrokerCluster
metadata:
  name: main
spec:
  replicas: 3
  storage:
    size: 100Gi
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 1Gi}
  podTemplate:
    metadata:
      labels: {team: payments}
  security: # the default, spelt out
    tls: {} # the operator issues and renews the certificates
    authentication: {type: ScramSha512}
  networkPolicy:
    clientsFrom:
      - podSelector: {}
      - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}} # Prometheus
  rebalance: {maxBytesPerSecond: 32Mi}
  undeclaredGroups: Wait # a worker that starts before its ShareGroup skips no job
---
apiVersion: guichet.dev/v1
kind: Topic
metadata:
  name: payments
spec:
  clusterRef: {name: main}
  partitions: 12
  retention: {time: 3d}
  maxBytesPerPartition: 5Gi # a stuck queue cannot fill the disks
  config:
    max.message.bytes: 262144
---
# It has no replicas, since the ShareGroup sets them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: charging
spec:
  selector:
    matchLabels: {app: charging}
  template:
    metadata:
      labels: {app: charging}
    spec:
      containers:
        - name: worker
          image: charging:1 # yours
          env:
            - {name: USER_SECRET, value: /etc/guichet}
          volumeMounts:
            - {name: user, mountPath: /etc/guichet, readOnly: true}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: user
          secret: {secretName: charging}
---
apiVersion: guichet.dev/v1
kind: ShareGroup
metadata:
  name: charging
spec:
  clusterRef: {name: main}
  topics: [payments]
  lockDuration: 2m
  deliveryLimit: 10
  retry: {initialDelay: 5s, multiplier: 2, maxDelay: 10m}
  ordering: Key # one payment of a customer at a time
  autoscale:
    targetRef: {apiVersion: apps/v1, kind: Deployment, name: charging}
    maxReplicas: 20
    backlogPerReplica: 100
---
apiVersion: guichet.dev/v1
kind: BrokerUser
metadata:
  name: checkout # the Secret of this name gets all that the client needs
spec:
  clusterRef: {name: main}
  produce: [payments]
---
apiVersion: guichet.dev/v1
kind: BrokerUser
metadata:
  name: charging
spec:
  clusterRef: {name: main}
  consume:
    - {group: charging, topics: [payments]}
