# For east. Needs the Secret postgres, with ca.crt, password, and host: the primary's name in west.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: replica}
spec:
  serviceName: replica
  selector: {matchLabels: {app: replica}}
  template:
    metadata: {labels: {app: replica}}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: postgres:18
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: PGHOST, value: /tmp}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: postgres, key: password}}}
            - {name: PRIMARY, valueFrom: {secretKeyRef: {name: postgres, key: host}}}
          command:
            - sh
            - -ec
            - |
              until [ -e "$PGDATA/standby.signal" ]; do
                rm -rf "$PGDATA"
                pg_basebackup --pgdata="$PGDATA" --write-recovery-conf --checkpoint=fast --no-sync \
                  --dbname="host=$PRIMARY sslmode=verify-full sslrootcert=/secret/ca.crt" || sleep 2
              done
              chmod 700 "$PGDATA"
              exec postgres -k /tmp -h ''
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 3, timeoutSeconds: 10}
          volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
      volumes:
        - {name: data, emptyDir: {}}
        - {name: secret, secret: {secretName: postgres, items: [{key: ca.crt, path: ca.crt}]}}
