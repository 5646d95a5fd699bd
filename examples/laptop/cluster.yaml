# The quickstart's cluster, for clients on the machine that runs kind.yaml.
apiVersion: guichet.dev/v1
kind: BrokerCluster
metadata:
  name: main
spec:
  replicas: 3
  storage:
    size: 10Gi
  external:
    type: NodePort
    brokers:
      - {id: 0, host: 127.0.0.1, nodePort: 30092, httpNodePort: 30095}
      - {id: 1, host: 127.0.0.1, nodePort: 30093}
      - {id: 2, host: 127.0.0.1, nodePort: 30094}
