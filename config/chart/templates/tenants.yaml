{{- $reach := include "kubefed.reach" . }}
{{- $source := .Files.Get "files/tenants.yaml" | fromYaml }}
{{- range .Values.tenants.extraResources }}
  {{- if has . $source.barred }}
    {{- fail (printf "tenants.extraResources: tenants may not write %s; remove it" .) }}
  {{- end }}
{{- end }}
{{- $features := dict "fleetcleanuppolicies" .Values.cleanup "fleetkustomizations" .Values.delivery }}
{{- range $role, $rules := get $source.rules (include "kubefed.scope" .) }}
{{- $federated := first $rules }}
{{- $extra := $.Values.tenants.extraResources }}
{{- $extra = ternary $extra (without $extra "federatedsecrets") (eq $role "edit") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $reach }}Role
metadata:
  name: kubefed-py-tenant-{{ $role }}
  {{- if not $reach }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "kubefed.labels" $ | nindent 4 }}
    {{- if and $reach $.Values.tenants.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  - apiGroups: {{ include "kubefed.groups" $ }}
    resources: {{ concat $federated.resources $extra | uniq | sortAlpha | toJson }}
    verbs: {{ toJson $federated.verbs }}
  {{- range rest $rules }}
  {{- $feature := get $features (first .resources) }}
  {{- if or (not $feature) $feature.enabled }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}
---
# A binding in a tenant's namespace gives no right in this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubefed-py-fleet-info
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubefed-fleet-info]
    verbs: [get]
  # To tell whether a controller is alive. The names of the shards' Leases change with their number.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubefed-py-fleet-info
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "kubefed.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubefed-py-fleet-info}
subjects:
  {{- range .Values.tenants.fleetInfoGroups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
