{{- $reach := include "kubefed.reach" . }}
{{- if .Values.controllermanager.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubefed.metadata" . | nindent 2 }}
  {{- with .Values.controllermanager.controller.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
# The control plane's own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "kubefed.metadata" . | nindent 2 }}
rules:
  - apiGroups: [core.kubefed.io]
    resources: [kubefedconfigs]
    verbs: [get, list, watch]
  - apiGroups: [core.kubefed.io]
    resources: [kubefedclusters, federatedtypeconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [core.kubefed.io]
    resources: [kubefedclusters/status, federatedtypeconfigs/status]
    verbs: [patch]
  # Members' credentials, and two of the forms of KubeFed's leader lock.
  - apiGroups: [""]
    resources: [secrets, configmaps, endpoints]
    verbs: [get, list, watch]
  # What tenants may know of the fleet.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubefed-fleet-info]
    verbs: [create, patch]
  # The records and revisions that rollouts keep.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    # Not by name: while the number of shards changes, old pods still need their Leases.
    verbs: [get, list, watch, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "kubefed.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubefed-py}
subjects:
  - {kind: ServiceAccount, name: kubefed-py, namespace: {{ quote .Release.Namespace }}}
---
# Every namespace that is served.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $reach }}Role
metadata:
  name: kubefed-py-propagation
  {{- if not $reach }}
  namespace: {{ quote .Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
rules:
  # The wildcard covers types that are enabled later. The numbered groups are for kinds whose names
  # another kind has taken.
  - apiGroups: {{ concat (include "kubefed.groups" . | fromJsonArray) (list "types2.kubefed.io" "types3.kubefed.io" "types4.kubefed.io") | uniq | toJson }}
    resources: ["*"]
    verbs: [get, list, watch, patch]
  - apiGroups: {{ append (include "kubefed.groups" . | fromJsonArray) "core.kubefed.io" | toJson }}
    resources: [federatedservicestatuses]
    verbs: [list, watch, create, patch]
  - apiGroups: [scheduling.kubefed.io]
    resources: [replicaschedulingpreferences]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.kubefed.io]
    resources: [replicaschedulingpreferences/status]
    verbs: [patch]
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetrollouts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetrollouts/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if dig "enabled" true (.Values.sources | default dict) }}
  # For spec.templateFrom. Only those labelled kubefed.io/source are asked for.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.cleanup.enabled }}
  {{- include "kubefed.cleanupRules" . | nindent 2 }}
  {{- end }}
  {{- if $reach }}
  # To know the host's own namespaces, when it is a member too.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # To know whether the host would drop a field of ours.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  {{- if include "kubefed.upgradesCrds" . }}
  # Not by name: types are enabled later, and RBAC has no patterns.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [patch]
  # The kinds that a release adds.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range $path, $_ := .Files.Glob "crds/*.{core,fleet,scheduling}.kubefed.io.yaml" }}
      - {{ base $path | trimSuffix ".yaml" }}
      {{- end }}
    verbs: [create]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $reach }}RoleBinding
metadata:
  name: kubefed-py-propagation
  {{- if not $reach }}
  namespace: {{ quote .Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $reach }}Role, name: kubefed-py-propagation}
subjects:
  - {kind: ServiceAccount, name: kubefed-py, namespace: {{ quote .Release.Namespace }}}
{{- end }}
