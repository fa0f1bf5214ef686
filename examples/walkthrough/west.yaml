# Three pods behind a headless Service. Each answers with its own name.
apiVersion: v1
kind: Service
metadata: {name: nginx-svc}
spec:
  clusterIP: None
  selector: {app: nginx-set}
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx-set}
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      server {
        listen 80;
        return 200 "$hostname\n";
      }
    }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nginx-set}
spec:
  serviceName: nginx-svc
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: nginx-set}}
  template:
    metadata: {labels: {app: nginx-set}}
    spec:
      containers:
        - name: nginx
          image: nginx:1.29-alpine
          command: [nginx, -c, /config/nginx.conf]
          readinessProbe: {httpGet: {port: 80}, periodSeconds: 2}
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, configMap: {name: nginx-set}}]
