# A pod to call from. The nginx image has curl.
apiVersion: apps/v1
kind: Deployment
metadata: {name: curl}
spec:
  selector: {matchLabels: {app: curl}}
  template:
    metadata: {labels: {app: curl}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: curl, image: "nginx:1.29-alpine", command: [sleep, "2147483647"]}]
