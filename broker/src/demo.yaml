apiVersion: guichet.dev/v1
kind: Topic
metadata: {name: orders}
spec:
  clusterRef: {name: demo}
  partitions: 3
---
apiVersion: guichet.dev/v1
kind: ShareGroup
metadata: {name: billing}
spec:
  clusterRef: {name: demo}
  topics: [orders]
  deliveryLimit: 5
  retry: {initialDelay: 20ms, multiplier: 2}
