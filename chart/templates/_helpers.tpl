{{/* These two take a component: controller or gateway. */}}
{{- define "farside.labels" -}}
app.kubernetes.io/name: farside
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "farside.metadata" -}}
name: farside-{{ . }}
namespace: farside
labels:
  {{- include "farside.labels" . | nindent 2 }}
{{- end }}

{{/* A size in MiB, or 0 if it has another unit than these. */}}
{{- define "farside.mebibytes" -}}
{{- $factors := dict "Mi" 1.0 "Gi" 1024.0 "M" 0.9537 "G" 953.7 }}
{{- $number := regexFind "^[0-9.]+" (toString .) }}
{{- mulf (float64 $number) (get $factors (trimPrefix $number (toString .)) | default 0) }}
{{- end }}
