# The same in every cluster. README.md gives each cluster its own ordinals.
apiVersion: v1
kind: Service
metadata:
  name: mongo
  labels: {farside.dev/exported: "true"}
  annotations: {farside.dev/merge: "true"}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: mongo}
  ports: [{name: mongodb, port: 27017}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: mongo}
spec:
  serviceName: mongo
  replicas: 0
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: mongo}}
  template:
    metadata: {labels: {app: mongo}}
    spec:
      containers:
        - name: mongod
          image: mongo:8.0
          command: [mongod, --replSet=rs0, --bind_ip_all, --dbpath=/data/db, --wiredTigerCacheSizeGB=0.25]
          readinessProbe: {tcpSocket: {port: 27017}, periodSeconds: 2}
          volumeMounts: [{name: data, mountPath: /data/db}]
      volumes: [{name: data, emptyDir: {}}]
