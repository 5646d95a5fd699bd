{{- $name := include "guichet.name" . }}
{{- $global := include "guichet.globalName" . }}
{{- $role := empty .Values.watchNamespace | ternary "ClusterRole" "Role" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $global }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
rules:
  # Patched for finalizers only.
  - apiGroups: [guichet.dev]
    resources: [brokerclusters, topics, sharegroups, brokerusers]
    verbs: [get, list, watch, patch]
  - apiGroups: [guichet.dev]
    resources: [brokerclusters/status, topics/status, sharegroups/status, brokerusers/status]
    verbs: [patch]
  # Deleted, leaving its pods, when volumes grow.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  # A broker's own is deleted when the cluster shrinks.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # Never deleted. Where owner references are checked, as on OpenShift, changing one takes that verb.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # Deleted when a cluster turns it off.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  # Never listed. Patched to renew certificates, and to tell users of that. Delete is as for budgets.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
  # Annotated, so that a kubelet brings a renewed certificate at once. Created to try an image.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Created for a volume that has outlived its namespace.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  {{- if .Values.rbac.autoscale }}
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get, patch]
  {{- end }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $global }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $global }}}
{{ include "guichet.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease}
{{ include "guichet.subjects" . }}
{{- if .Values.rbac.readNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}.nodes
  labels: {{- include "guichet.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}.nodes
  labels: {{- include "guichet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}.nodes}
{{ include "guichet.subjects" . }}
{{- end }}
