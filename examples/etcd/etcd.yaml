# The same in every cluster. README.md gives each cluster its own ordinal.
apiVersion: v1
kind: Service
metadata:
  name: etcd
  labels: {farside.dev/exported: "true"}
  annotations: {farside.dev/merge: "true"}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: etcd}
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  serviceName: etcd
  replicas: 0
  selector: {matchLabels: {app: etcd}}
  template:
    metadata: {labels: {app: etcd}}
    spec:
      enableServiceLinks: false  # etcd reads every variable that starts with ETCD_
      containers:
        - name: etcd
          image: registry.k8s.io/etcd:3.5.21-0
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            # With no cluster domain, the names resolve in every cluster through the search path.
            - {name: SET, value: etcd.$(NAMESPACE).svc}
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/data/etcd
            - --initial-cluster=etcd-0=https://etcd-0.$(SET):2380,etcd-1=https://etcd-1.$(SET):2380,etcd-2=https://etcd-2.$(SET):2380
            - --initial-advertise-peer-urls=https://$(POD).$(SET):2380
            - --listen-peer-urls=https://0.0.0.0:2380
            - --advertise-client-urls=http://$(POD).$(SET):2379
            - --listen-client-urls=http://0.0.0.0:2379
            - --pre-vote=true
            - --peer-client-cert-auth
            - --peer-trusted-ca-file=/tls/ca.crt
            - --peer-cert-file=/tls/tls.crt
            - --peer-key-file=/tls/tls.key
            # A peer in another cluster arrives from a gateway's address, which no certificate names.
            - --experimental-peer-skip-client-san-verification
          volumeMounts: [{name: data, mountPath: /data}, {name: tls, mountPath: /tls}]
      volumes: [{name: data, emptyDir: {}}, {name: tls, secret: {secretName: etcd-tls}}]
