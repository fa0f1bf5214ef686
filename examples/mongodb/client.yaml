# Runs client.py, from the ConfigMap mongo-client. Its log shows each write that was acknowledged.
apiVersion: v1
kind: Pod
metadata: {name: mongo-client}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: client
      image: python:3.12-slim
      workingDir: /client
      command:
        - sh
        - -c
        - python -c 'import pymongo' 2>/dev/null || pip install pymongo; touch /tmp/ready; exec python client.py write
      env:
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      readinessProbe: {exec: {command: [test, -e, /tmp/ready]}, periodSeconds: 2}
      volumeMounts: [{name: client, mountPath: /client}]
  volumes: [{name: client, configMap: {name: mongo-client}}]
