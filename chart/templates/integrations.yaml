{{- if include "farside.enabled" . }}
{{- $monitor := dig "podMonitor" dict (.Values.monitoring | default dict) }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "farside.metadata" (dict "top" . "name" "farside" "labels" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: farside}
  podMetricsEndpoints:
    - port: admin
      {{- /* The metrics' own labels `namespace` and `service` name what is mirrored. */}}
      honorLabels: true
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- $rule := dig "prometheusRule" dict (.Values.monitoring | default dict) }}
{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "farside.metadata" (dict "top" . "name" "farside" "labels" $rule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if include "farside.certManagerIssuer" . }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "farside.metadata" (dict "top" . "name" "farside-issuer") | nindent 2 }}
spec:
  secretName: {{ include "farside.issuerSecret" . | quote }}
  commonName: farside {{ .Values.clusterName }} issuer
  isCA: true
  usages: [cert sign]
  {{- $usual := dict "kind" "ClusterIssuer" "group" "cert-manager.io" }}
  issuerRef: {{ mergeOverwrite $usual .Values.identity.certManager.issuerRef | toJson }}
{{- end }}
{{- end }}
