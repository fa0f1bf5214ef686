# What Linkerd's chart lets a Link's controller do, and the controller of local federation.
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: local}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $namespace-controller, labels: {$test: "true"}}
rules:
  - {apiGroups: [""], resources: [services, endpoints], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch$create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $namespace-controller, labels: {$test: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $namespace-controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: $namespace}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: controller}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [cluster-credentials-$cluster], verbs: [get, list, watch]}
  - {apiGroups: [multicluster.linkerd.io], resources: [links], verbs: [get, list, watch]}
  - {apiGroups: [multicluster.linkerd.io], resources: [links/status], verbs: [update, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller}
subjects: [{kind: ServiceAccount, name: controller}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $namespace-local, labels: {$test: "true"}}
rules:
  - {apiGroups: [""], resources: [services, endpoints], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [multicluster.linkerd.io], resources: [links], verbs: [get, list, watch]}
  - {apiGroups: [multicluster.linkerd.io], resources: [links/status], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $namespace-local, labels: {$test: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $namespace-local}
subjects: [{kind: ServiceAccount, name: local, namespace: $namespace}]
