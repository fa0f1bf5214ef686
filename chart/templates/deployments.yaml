{{- $limit := include "farside.mebibytes" (dig "limits" "memory" "" (.Values.gateway.resources | default dict)) | float64 }}
{{- if and $limit (le $limit (include "farside.mebibytes" .Values.gateway.bufferBudget | float64)) }}
{{- fail (printf "gateway.resources.limits.memory must be above gateway.bufferBudget (%s); raise the one or lower the other" .Values.gateway.bufferBudget) }}
{{- end }}

{{- range $component := list "controller" "gateway" }}
{{- $labels := include "farside.labels" $component | fromYaml }}
{{- with get $.Values $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "farside.metadata" $component | nindent 2 }}
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  template:
    metadata:
      {{- $noSidecar := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" }}
      labels:
        {{- mergeOverwrite $noSidecar (.podLabels | default dict) $labels | toYaml | nindent 8 }}
      {{- $annotations := dict "linkerd.io/inject" "disabled" "prometheus.io/scrape" "true" "prometheus.io/port" "9990" }}
      annotations:
        {{- mergeOverwrite $annotations (.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: farside-{{ $component }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if eq $component "gateway" }}
      {{- /* As PID 1, a frozen gateway would ignore the signal of its own watchdog. */}}
      shareProcessNamespace: true
      readinessGates:
        - conditionType: farside.dev/listed
      {{- /* First the controller takes the pod out of every slice; then it drains. */}}
      terminationGracePeriodSeconds: {{ add 90 .drainSeconds }}
      {{- end }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- if not .topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $labels }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      {{- end }}
      containers:
        - name: {{ $component }}
          image: {{ required "set image: none is published, so build one and push it to your registry" $.Values.image | quote }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args:
            - {{ $component }}
            - --cluster-name={{ $.Values.clusterName }}
            - --cluster-domain={{ $.Values.clusterDomain }}
            - --log-level={{ $.Values.logLevel }}
            - --log-format={{ $.Values.logFormat }}
            {{- if eq $component "controller" }}
            - --leaf-lifetime={{ $.Values.identity.leafLifetime }}
            - --leaf-renewal={{ $.Values.identity.leafRenewal }}
            {{- with $.Values.identity.issuerSecret }}
            - --issuer-secret={{ . }}
            {{- end }}
            {{- else }}
            - --drain={{ int .drainSeconds }}s
            - --buffer-budget={{ .bufferBudget }}
            {{- with .threads }}
            - --threads={{ int . }}
            {{- end }}
            {{- /* Left out at their defaults, so that an image from before these flags still starts. */}}
            {{- if ne (dig "evictionDrainSeconds" 30 . | int) 30 }}
            - --eviction-drain={{ int .evictionDrainSeconds }}s
            {{- end }}
            {{- if ne (dig "resumeSeconds" 300 . | int) 300 }}
            - --resume={{ int .resumeSeconds }}s
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: admin, containerPort: 9990}
            {{- if eq $component "gateway" }}
            - {name: tunnel, containerPort: 4143}
            {{- end }}
          readinessProbe:
            httpGet: {path: /ready, port: admin}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /live, port: admin}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 5
            {{- if eq $component "gateway" }}
            terminationGracePeriodSeconds: 5
            {{- end }}
          {{- with .resources }}
          resources: {{ toJson . }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- if .podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "farside.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  maxUnavailable: {{ int .podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}
{{- end }}
{{- end }}
