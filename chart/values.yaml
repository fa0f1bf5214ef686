# `farside install --values FILE` takes the same keys. docs/fields.md describes them all.

# The name that peers know this cluster by. Required, and fixed once installed.
clusterName: ""
clusterDomain: cluster.local

# With its tag or digest. Required: no image is published.
image: ""
imagePullPolicy: IfNotPresent
# Such as [{name: registry}]
imagePullSecrets: []

logLevel: info
logFormat: plain

identity:
  # A Secret in the namespace farside with tls.crt, tls.key and ca.crt, which may come later.
  # If empty, the controller makes a CA on its first start.
  issuerSecret: ""
  leafLifetime: 720h
  leafRenewal: 24h

controller:
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, pods spread over nodes and zones where they can.
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  podDisruptionBudget: {enabled: true, maxUnavailable: 1}

gateway:
  replicas: 2
  resources:
    # On a busy node the request is all the CPU that it gets, and a starved gateway looks dead.
    requests: {cpu: 100m, memory: 64Mi}
    # Above bufferBudget, with room for the kernel's socket buffers.
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  podDisruptionBudget: {enabled: true, maxUnavailable: 1}
  # How long open connections may go on in a pod that a rollout or scaling has replaced.
  drainSeconds: 3600
  # The same in a pod that is evicted or deleted, for which someone waits. At most drainSeconds.
  evictionDrainSeconds: 30
  # How long connections wait for a broken tunnel to resume. 0 turns resumption off.
  resumeSeconds: 300
  # 0 is one for each CPU, up to 8.
  threads: 0
  # The most memory that bytes in transit may take.
  bufferBudget: 128Mi
  service:
    # ClusterIP suits a cluster that only imports.
    type: LoadBalancer
    port: 4143
    # 0 lets Kubernetes choose.
    nodePort: 0
    annotations: {}
    loadBalancerSourceRanges: []
    loadBalancerClass: ""
    externalTrafficPolicy: Cluster

# For farside's own pods. Each list holds NetworkPolicy peers, and admits everybody when empty.
networkPolicy:
  enabled: false
  peersFrom: []
  clientsFrom: []
  metricsFrom: []

# The roots, as PEM, of each link and grant that has none of its own.
trustRoots: ""
# A ClusterLink's spec by the peer's name, such as west: {gatewayAddresses: ["gw.example.com:4143"]}
links: {}
# A ClusterGrant's spec by the peer's name, such as east: {namespaces: ["*"]}
grants: {}
