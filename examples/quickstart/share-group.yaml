apiVersion: guichet.dev/v1
kind: ShareGroup
metadata:
  name: billing # the workers' group.id
spec:
  clusterRef: {name: main}
  topics: [orders]
