apiVersion: v2
name: guichet
description: The operator of Guichet, a queue broker for Kafka clients
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
