apiVersion: guichet.dev/v1
kind: BrokerCluster
metadata:
  name: main # clients bootstrap from main:9092
spec:
  replicas: 3
  storage:
    size: 10Gi
