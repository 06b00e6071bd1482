# Other schedulers' bindings pass through the leader. See docs/operating/sharing-nodes.md.
apiVersion: v1
kind: Service
metadata:
  name: moorage-webhook
  namespace: moorage-system
spec:
  selector: {app.kubernetes.io/name: moorage}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: moorage-webhook
webhooks:
  - name: bindings.moorage.dev
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
    # The Job in certificate.yaml adds the caBundle.
    clientConfig:
      service: {name: moorage-webhook, namespace: moorage-system}
    # While Moorage is down or slow, other schedulers go on without it.
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [moorage-system]}
    matchConditions:
      - name: sent-by-another-scheduler
        expression: request.userInfo.username != 'system:serviceaccount:moorage-system:moorage'
