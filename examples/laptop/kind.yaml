# A kind cluster whose node ports 30092 to 30095 are on this machine's loopback, and nowhere else.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraPortMappings:
      - {listenAddress: 127.0.0.1, hostPort: 30092, containerPort: 30092}
      - {listenAddress: 127.0.0.1, hostPort: 30093, containerPort: 30093}
      - {listenAddress: 127.0.0.1, hostPort: 30094, containerPort: 30094}
      - {listenAddress: 127.0.0.1, hostPort: 30095, containerPort: 30095}
