# Stand-ins for what KubeFed's chart installs. Without rules, the webhooks are never called.
apiVersion: apps/v1
kind: Deployment
metadata: {name: kubefed-controller-manager, namespace: kube-federation-system}
spec:
  selector:
    matchLabels: {app: kubefed}
  template:
    metadata:
      labels: {app: kubefed}
    spec:
      containers: [{name: controller-manager, image: kubefed}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validations.core.kubefed.io}
webhooks:
  - name: kubefedconfigs.core.kubefed.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: kubefed-admission-webhook, namespace: kube-federation-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: mutation.core.kubefed.io}
webhooks:
  - name: kubefedconfigs.core.kubefed.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: kubefed-admission-webhook, namespace: kube-federation-system}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: propagatedversions.core.kubefed.io}
spec:
  group: core.kubefed.io
  names: {kind: PropagatedVersion, plural: propagatedversions}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
