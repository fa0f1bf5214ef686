{{- range $section, $kind := dict "links" "ClusterLink" "grants" "ClusterGrant" }}
{{- range $name, $spec := get $.Values $section | default dict }}
{{- if eq $name $.Values.clusterName }}
{{- fail (printf "%s.%s names this cluster itself; name it after the peer" $section $name) }}
{{- end }}
{{- $roots := $spec.trustRoots | default $.Values.trustRoots | default "" }}
{{- if or (not (contains "-----BEGIN CERTIFICATE-----" $roots)) (contains "PRIVATE KEY-----" $roots) }}
{{- fail (printf "%s.%s needs trustRoots, its own or the top-level ones: certificates as PEM, and no key" $section $name) }}
{{- end }}
---
apiVersion: farside.dev/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels:
    app.kubernetes.io/name: farside
spec:
  {{- set (deepCopy $spec) "trustRoots" $roots | toYaml | nindent 2 }}
{{- end }}
{{- end }}
