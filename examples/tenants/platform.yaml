# For the team that runs the cluster. See docs/tenants.md.
apiVersion: guichet.dev/v1
kind: BrokerCluster
metadata:
  name: main
  namespace: platform
spec:
  replicas: 3
  storage: {size: 10Gi}
  security: {tls: {}, authentication: {type: ScramSha512}}
  tenants:
    - namespace: shop
      mayRead: [prices]
      quota: {storage: 2Gi, partitions: 200, produceBytesPerSecond: 10Mi, consumeBytesPerSecond: 20Mi}
---
apiVersion: guichet.dev/v1
kind: Topic
metadata:
  name: prices
  namespace: platform
spec:
  clusterRef: {name: main}
  partitions: 3
