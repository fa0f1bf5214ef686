# A pod turns unready while the file /tmp/unready exists in it.
apiVersion: v1
kind: Service
metadata: {name: $name}
spec:
  clusterIP: None
  selector: {app: $name}
  ports: [{name: http, port: 80}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: $name}
spec:
  serviceName: $name
  replicas: $replicas
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: $name}}
  template:
    metadata: {labels: {app: $name}}
    spec:
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      containers:
        - name: nginx
          image: tools:lab
          ports: [{name: http, containerPort: 80}, {name: alt, containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /ready, port: 80}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 1
