{{- if include "farside.enabled" . }}
{{- range .Values.extraObjects }}
---
{{ mergeOverwrite (dict "metadata" (dict "namespace" (include "farside.namespace" $))) . | toYaml }}
{{- end }}
{{- end }}
