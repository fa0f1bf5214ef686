# Every setting away from its default.
clusterName: north
clusterDomain: north.example
image: registry.example.com:5000/farside:1
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
logLevel: warn,farside_gateway=debug
logFormat: json
identity: {issuerSecret: issuer, leafLifetime: 1h30m, leafRenewal: 45m}
controller:
  replicas: 1
  resources:
    limits: {cpu: 1, memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: platform, operator: Exists, effect: NoExecute, tolerationSeconds: 3600}]
  priorityClassName: system-cluster-critical
  podLabels: {team: platform, app.kubernetes.io/name: other}
  podDisruptionBudget: {enabled: false}
gateway:
  replicas: 3
  resources:
    requests: {cpu: 0.5}
    limits: {memory: 2G}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 1
          preference: {matchExpressions: [{key: edge, operator: Exists}]}
  topologySpreadConstraints:
    - topologyKey: rack
      maxSkew: 2
      whenUnsatisfiable: DoNotSchedule
      labelSelector: {matchLabels: {app.kubernetes.io/component: gateway}}
  podAnnotations: {prometheus.io/scrape: "false"}
  podDisruptionBudget: {maxUnavailable: 2}
  drainSeconds: 600
  evictionDrainSeconds: 10
  resumeSeconds: 0
  threads: 4
  bufferBudget: 1Gi
  service:
    port: 443
    nodePort: 31443
    annotations: {service.beta.kubernetes.io/aws-load-balancer-internal: "true"}
    loadBalancerSourceRanges: [192.0.2.0/24]
    loadBalancerClass: example.com/internal
    externalTrafficPolicy: Local
networkPolicy:
  enabled: true
  peersFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
  clientsFrom: [{namespaceSelector: {}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
