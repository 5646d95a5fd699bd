apiVersion: guichet.dev/v1
kind: Topic
metadata:
  name: orders
spec:
  clusterRef: {name: main}
  partitions: 6
