{{- if include "farside.enabled" . }}
{{- with .Values.gateway.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "farside.metadata" (dict "top" $ "component" "gateway" "labels" .labels) | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  selector:
    {{- include "farside.labels" "gateway" | nindent 4 }}
  ports:
    - name: tunnel
      port: {{ int .port }}
      targetPort: tunnel
      {{- if and (ne .type "ClusterIP") .nodePort }}
      nodePort: {{ int .nodePort }}
      {{- end }}
  {{- if ne .type "ClusterIP" }}
  externalTrafficPolicy: {{ .externalTrafficPolicy }}
  {{- end }}
  {{- if eq .type "LoadBalancer" }}
  {{- with .loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- with .loadBalancerClass }}
  loadBalancerClass: {{ toJson . }}
  {{- end }}
  {{- with .loadBalancerIP }}
  loadBalancerIP: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with .externalIPs }}
  externalIPs: {{ toJson . }}
  {{- end }}
  {{- with .ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
{{- end }}
{{- end }}
