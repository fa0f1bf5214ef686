apiVersion: v2
name: farside
description: Mirrors Kubernetes Services, down to each StatefulSet pod, between clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [multicluster, statefulset, service-mirror]
