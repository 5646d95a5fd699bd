apiVersion: guichet.dev/v1
kind: BrokerCluster
metadata:
  name: main # it has TLS and logins, on main:9093
spec:
  replicas: 3
  storage:
    size: 10Gi
