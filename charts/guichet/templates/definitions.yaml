{{- /* Helm never upgrades a crds/ directory. Each file carries the annotation that keeps it. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
