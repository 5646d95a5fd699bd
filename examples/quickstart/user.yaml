apiVersion: guichet.dev/v1
kind: BrokerUser
metadata:
  name: billing # the Secret of this name gets all that a client needs
spec:
  clusterRef: {name: main}
  produce: [orders]
  consume:
    - {group: billing, topics: [orders]}
