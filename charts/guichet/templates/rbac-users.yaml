{{- /* Whoever may edit a namespace can already run any pod there, and read its Secrets. */}}
{{- if and .Values.crds.install .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: guichet.dev-view
  labels:
    {{- include "guichet.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [guichet.dev]
    resources: [brokerclusters, brokerclusters/scale, topics, sharegroups, brokerusers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: guichet.dev-edit
  labels:
    {{- include "guichet.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [guichet.dev]
    resources: [brokerclusters, brokerclusters/scale, topics, sharegroups, brokerusers]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
