# What Linkerd's chart lets other clusters do in this one.
apiVersion: v1
kind: ServiceAccount
metadata: {name: linkerd-service-mirror-remote-access-default}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: linkerd-service-mirror-remote-access-default-token
  annotations: {kubernetes.io/service-account.name: linkerd-service-mirror-remote-access-default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $namespace-remote-access, labels: {$test: "true"}}
rules:
  - {apiGroups: [""], resources: [services, endpoints, pods], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [policy.linkerd.io], resources: [servers], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [linkerd-config], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $namespace-remote-access, labels: {$test: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $namespace-remote-access}
subjects: [{kind: ServiceAccount, name: linkerd-service-mirror-remote-access-default, namespace: $namespace}]
