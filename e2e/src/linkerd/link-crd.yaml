# The types, defaults and required fields of Linkerd's Link.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: links.multicluster.linkerd.io}
spec:
  group: multicluster.linkerd.io
  scope: Namespaced
  names: {kind: Link, plural: links}
  versions:
    - name: v1alpha3
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                targetClusterName: &text {type: string}
                targetClusterDomain: *text
                clusterCredentialsSecret: *text
                gatewayAddress: *text
                gatewayPort: *text
                gatewayIdentity: *text
                excludedLabels: &texts {type: array, items: *text}
                excludedAnnotations: *texts
                probeSpec:
                  type: object
                  properties:
                    path: *text
                    port: *text
                    period: {type: string, format: duration}
                    timeout: {type: string, format: duration, default: 30s}
                    failureThreshold: {type: string, default: "3"}
                selector: &selector {type: object, x-kubernetes-preserve-unknown-fields: true}
                remoteDiscoverySelector: *selector
                federatedServiceSelector: *selector
            status:
              type: object
              properties:
                mirrorServices: &services
                  type: array
                  items:
                    type: object
                    required: [controllerName, remoteRef]
                    properties:
                      controllerName: {type: string, pattern: "^[a-z0-9.-]+/.+$"}
                      remoteRef: &reference
                        type: object
                        required: [name, namespace]
                        properties:
                          group: {type: string, default: core}
                          kind: {type: string, default: Service}
                          name: {type: string, minLength: 1}
                          namespace: {type: string, minLength: 1}
                      conditions:
                        type: array
                        items:
                          type: object
                          required: [type, status, reason, message, lastTransitionTime]
                          properties:
                            type: *text
                            status: {type: string, enum: ["True", "False", Unknown]}
                            reason: {type: string, pattern: "^[A-Za-z]+$"}
                            message: *text
                            lastTransitionTime: {type: string, format: date-time}
                            localRef: *reference
                federatedServices: *services
