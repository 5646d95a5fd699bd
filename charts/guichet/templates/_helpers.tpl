{{- define "guichet.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{/* Cluster-wide objects of releases in different namespaces must not collide. */}}
{{- define "guichet.globalName" -}}
{{ include "guichet.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "guichet.selector" -}}
app.kubernetes.io/name: guichet-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "guichet.labels" -}}
{{ include "guichet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A tag of digits comes from a values file as a float, which would print as 2.0261225e+07. */}}
{{- define "guichet.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}
{{- end }}

{{- define "guichet.user" -}}
{{- if and .Values.runAsUser (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
{{ int64 .Values.runAsUser }}
{{- end }}
{{- end }}

{{/* Whoever has turned off the one right outside watchNamespace gets no other unasked. */}}
{{- define "guichet.outlivesNamespaces" -}}
{{- $given := .Values.rbac.outliveNamespaces -}}
{{- $usual := or (empty .Values.watchNamespace) .Values.rbac.readNodes -}}
{{- if kindIs "bool" $given | ternary $given $usual }}true{{ end -}}
{{- end }}

{{- define "guichet.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "guichet.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* Takes the root and the labels by which Prometheus or Grafana selects the object. */}}
{{- define "guichet.monitoringMetadata" -}}
{{- $root := first . -}}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (dict) (last . | default dict) (include "guichet.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}
