# The operator's image, and the brokers' where a BrokerCluster names none.
image:
  repository: guichet
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets, needed here and in each cluster's namespace

# The one namespace to serve. Empty means all.
watchNamespace: ""

# One replica works. Another takes over 15 seconds after its node fails.
replicas: 2

crds:
  # Turn off for every release but one, where there is a release for each namespace.
  install: true

rbac:
  # For a broker's rack, and its node's ExternalIP.
  readNodes: true
  # A ShareGroup's autoscale may name any workload that has a scale subresource.
  autoscale: true
  # Keeps volumes and authorities through the deletion of a namespace, and lets that of
  # watchNamespace finish. With null it is on, unless watchNamespace is set and readNodes is not.
  outliveNamespaces: null
  # Lets Kubernetes' roles view, edit and admin cover the resources. It goes with crds.install.
  aggregate: true

# What brokers' names end in, after .svc. By default, the one in the operator's own search path.
clusterDomain: ""

# The user of the operator and the brokers. With null, and on OpenShift, the platform chooses.
runAsUser: 65532

# The first two need the Prometheus Operator. `labels` are what Prometheus or Grafana selects by.
monitoring:
  podMonitors:
    enabled: false
    labels: {}
    interval: 30s
  alerts:
    enabled: false
    labels: {}
    disabled: [] # names of alerts to leave out
    runbookUrl: docs/monitoring.md # where those on call can read that page
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

logLevel: info
logFormat: text # or json; the brokers follow
resources:
  requests: {cpu: 10m, memory: 32Mi}
extraEnv: [] # for the operator, as in a container's env
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
