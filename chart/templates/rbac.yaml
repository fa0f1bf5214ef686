{{- define "farside.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ template "farside.roleMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .name }}, namespace: farside}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
{{ template "farside.roleMetadata" . }}
{{- end }}

{{- define "farside.roleMetadata" -}}
metadata:
  name: {{ .name }}
  {{- if ne .kind "ClusterRole" }}
  namespace: farside
  {{- end }}
  labels:
    app.kubernetes.io/name: farside
{{- end }}

{{- range list "farside-controller" "farside-gateway" }}
---
apiVersion: v1
kind: ServiceAccount
{{ template "farside.roleMetadata" dict "kind" "ServiceAccount" "name" . }}
{{- end }}

{{- template "farside.role" dict "kind" "ClusterRole" "name" "farside-controller" }}
rules:
  - apiGroups: [""]
    resources: [services, endpoints]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [farside.dev]
    resources: [clusterlinks]
    verbs: [get, list, watch]
  - apiGroups: [farside.dev]
    resources: [clusterlinks/status]
    verbs: [update]

{{- template "farside.role" dict "kind" "Role" "name" "farside-controller" }}
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch, create, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]

{{- template "farside.role" dict "kind" "ClusterRole" "name" "farside-gateway" }}
rules:
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [farside.dev]
    resources: [clusterlinks, clustergrants]
    verbs: [list, watch]

{{- template "farside.role" dict "kind" "Role" "name" "farside-gateway" }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [farside-gateway-tls]
    verbs: [get, list, watch]
