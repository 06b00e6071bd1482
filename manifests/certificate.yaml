# A Job makes the webhook's certificate, under an account that the daemon does not have.
# The Secret starts empty, so that the account needs no right to create one, such as a token for another account.
apiVersion: v1
kind: Secret
metadata:
  name: moorage-webhook
  namespace: moorage-system
---
apiVersion: batch/v1
kind: Job
metadata:
  name: moorage-certificate
  namespace: moorage-system
spec:
  # A Job cannot be changed. Once it is gone, the next apply makes it anew.
  ttlSecondsAfterFinished: 0
  activeDeadlineSeconds: 3600
  backoffLimit: 20
  template:
    metadata:
      labels: {app.kubernetes.io/name: moorage-certificate}
    spec:
      serviceAccountName: moorage-certificate
      restartPolicy: OnFailure
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: certificate
          image: moorage:0.1.0
          args: [certificate, moorage-webhook]
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: moorage-certificate
  namespace: moorage-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: moorage-certificate
  namespace: moorage-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [moorage-webhook], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: moorage-certificate
  namespace: moorage-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: moorage-certificate}
subjects:
  - {kind: ServiceAccount, name: moorage-certificate, namespace: moorage-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-certificate
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [moorage-webhook]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: moorage-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: moorage-certificate}
subjects:
  - {kind: ServiceAccount, name: moorage-certificate, namespace: moorage-system}
---
# Whoever may edit a webhook can widen its rules and point it elsewhere, and so read every Secret that is written.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: moorage-certificate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations]
        resourceNames: [moorage-webhook]
  # By its rights and not by its name, which an overlay may change but kustomize cannot rewrite in an expression.
  matchConditions:
    - name: no-administrator
      expression: "!authorizer.requestResource.check('delete').allowed()"
  validations:
    - message: An account that may not delete Moorage's webhook may change nothing in it but the caBundle.
      reason: Forbidden
      expression: |
        [[dyn(object.metadata), dyn(oldObject.metadata)]].all(both, both.all(one, one.all(field,
          field in ['generation', 'managedFields', 'resourceVersion']
          || both.all(other, field in other && other[field] == one[field]))))
        && has(object.webhooks) && size(object.webhooks) == 1 && size(oldObject.webhooks) == 1
        && [[dyn(object.webhooks[0]), dyn(oldObject.webhooks[0])]].all(both, both.all(one, one.all(field,
          field == 'clientConfig'
          || both.all(other, field in other && other[field] == one[field]))))
        && [[dyn(object.webhooks[0].clientConfig), dyn(oldObject.webhooks[0].clientConfig)]].all(both, both.all(one, one.all(field,
          field == 'caBundle'
          || both.all(other, field in other && other[field] == one[field]))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: moorage-certificate
spec:
  policyName: moorage-certificate
  validationActions: [Deny]
