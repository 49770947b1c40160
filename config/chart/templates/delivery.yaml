{{- $reach := include "kubefed.reach" . }}
{{- if and .Values.controllermanager.enabled .Values.delivery.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $reach }}Role
metadata:
  name: kubefed-py-delivery
  {{- if not $reach }}
  namespace: {{ quote .Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
rules:
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetkustomizations, fleethelmreleases]
    verbs: [get, list, watch, patch]
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetkustomizations/status, fleethelmreleases/status]
    verbs: [patch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, ocirepositories, buckets, externalartifacts]
    verbs: [get, list, watch]
  # Variables, values, sources' credentials and kubeconfigs, each by its name.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get]
  {{- if $reach }}
  # The types of the fields that variables go into.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  {{- end }}
  # Federated objects are written only with the rights of each delivery's account.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $reach }}RoleBinding
metadata:
  name: kubefed-py-delivery
  {{- if not $reach }}
  namespace: {{ quote .Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $reach }}Role, name: kubefed-py-delivery}
subjects:
  - {kind: ServiceAccount, name: kubefed-py, namespace: {{ quote .Release.Namespace }}}
{{- $policy := .Values.delivery.fluxNetworkPolicy | default dict }}
{{- if $policy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  # Each control plane has its own.
  name: allow-kubefed-py-{{ .Release.Namespace }}
  namespace: {{ $policy.namespace | default "flux-system" | quote }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
spec:
  # source-watcher serves the ExternalArtifacts that Flux generates.
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [source-controller, source-watcher]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ quote .Release.Namespace }}
          podSelector:
            matchLabels:
              {{- include "kubefed.selector" . | nindent 14 }}
        # Flux's own controllers, which would be shut out if this were the only policy.
        - podSelector: {}
      ports:
        - {protocol: TCP, port: http}
{{- end }}
{{- end }}
