# Scales the Deployment `billing` with KEDA, in place of the ShareGroup's own `autoscale`. Use only one.
# Put your cluster's namespace and name in the query.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef: {name: billing}
  minReplicaCount: 0
  maxReplicaCount: 50
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Delayed and blocked records need no worker yet. The minute rides out a change of leader,
        # and keeps workers that are so quick that few scrapes see them hold a record.
        query: |
          sum(max by (state) (max_over_time(guichet_group_records{
            namespace="default", guichet_cluster="main", group="billing", state=~"available|acquired"
          }[1m])))
        threshold: "100" # records for each replica
        ignoreNullValues: "false" # a missing figure is not an empty queue
