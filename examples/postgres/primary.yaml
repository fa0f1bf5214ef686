# For west. Needs the Secret postgres, with tls.crt, tls.key and password.
apiVersion: v1
kind: Service
metadata:
  name: postgres
  labels: {farside.dev/exported: "true"}
spec:
  clusterIP: None
  selector: {app: postgres}
  ports: [{name: postgresql, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: postgres:18
          env: [{name: PGDATA, value: /data/postgres}, {name: PGHOST, value: /tmp}]
          command:
            - sh
            - -ec
            - |
              [ -e "$PGDATA/PG_VERSION" ] || initdb --no-sync --pwfile=/secret/password
              printf '%s\n' 'local all all trust' \
                'hostssl all,replication all all scram-sha-256' >"$PGDATA/pg_hba.conf"
              exec postgres -k /tmp -h '*' -c wal_keep_size=256MB \
                -c ssl=on -c ssl_cert_file=/secret/tls.crt -c ssl_key_file=/secret/tls.key
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 3, timeoutSeconds: 10}
          volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
      volumes:
        - {name: data, emptyDir: {}}
        - {name: secret, secret: {secretName: postgres, defaultMode: 0440}}
