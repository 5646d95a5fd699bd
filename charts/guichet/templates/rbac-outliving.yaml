{{- /* What the operator needs while a namespace is being deleted, and afterwards. */}}
{{- if include "guichet.outlivesNamespaces" . }}
{{- $name := printf "%s-authorities" (include "guichet.name" .) }}
{{- $global := printf "%s.outliving" (include "guichet.globalName" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
rules:
  # Set to Retain, and given to their brokers again.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
    {{- with .Values.watchNamespace }}
    resourceNames: [{{ quote . }}]
  # Its Role goes with the namespace, before it has taken its finalizers off. The policy below
  # keeps these writes to that namespace.
  - apiGroups: [guichet.dev]
    resources: [brokerclusters, topics, sharegroups, brokerusers]
    verbs: [get, list, watch, patch]
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
{{ include "guichet.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
rules:
  # A copy of each cluster's certificates, which its volumes own.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "guichet.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "guichet.subjects" . }}
{{- with $watched := .Values.watchNamespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $global }}
  labels: {{- include "guichet.labels" $ | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [guichet.dev], apiVersions: ["*"], resources: ["*"], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumes], operations: [UPDATE]}
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ include "guichet.name" $ }}'
  validations:
    - expression: >-
        [oldObject, object].all(it, '{{ $watched }}' == (it.kind == 'PersistentVolume'
        ? it.spec.?claimRef.?namespace.orValue('') : it.metadata.namespace))
      reason: Forbidden
      message: this operator serves only the namespace {{ $watched }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $global }}
  labels: {{- include "guichet.labels" $ | nindent 4 }}
spec:
  policyName: {{ $global }}
  validationActions: [Deny]
{{- end }}
{{- end }}
