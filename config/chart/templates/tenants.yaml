{{- $reach := include "kubefed.reach" . }}
{{- /* Each of these would let a tenant widen its own placement, or its rights in members. */}}
{{- $barred := list "federatednamespaces" "federatedroles" "federatedrolebindings" "federatedclusterroles" "federatedclusterrolebindings" }}
{{- $allowed := list }}
{{- range .Values.tenants.extraResources }}
  {{- if has . $barred }}
    {{- fail (printf "tenants.extraResources: tenants may not write %s; remove it" .) }}
  {{- end }}
  {{- $allowed = append $allowed . }}
{{- end }}
{{- range .Files.Get "files/types.yaml" | fromYaml }}
  {{- if not (has .federatedType.pluralName $barred) }}
    {{- $allowed = append $allowed .federatedType.pluralName }}
  {{- end }}
{{- end }}
{{- $allowed = $allowed | uniq | sortAlpha }}
{{- range $role := list "edit" "view" }}
{{- $edits := eq $role "edit" }}
{{- $verbs := concat (list "get" "list" "watch") (ternary (list "create" "update" "patch" "delete" "deletecollection") list $edits) }}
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
    resources: {{ ternary $allowed (without $allowed "federatedsecrets") $edits | toJson }}
    verbs: {{ toJson $verbs }}
  - apiGroups: [scheduling.kubefed.io]
    resources: [replicaschedulingpreferences]
    verbs: {{ toJson $verbs }}
  {{- if $edits }}
  # To follow a rollout. Steering one takes a patch of its owner.
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetrollouts]
    verbs: [get, list, watch]
  {{- end }}
  {{- /* The author of either kind can use any account of its namespace, or any Secret. In the
  Namespaced scope, those include the controller's account and the members' credentials. */}}
  {{- $authors := ternary $verbs (list "get" "list" "watch") (not (empty $reach)) }}
  {{- if $.Values.cleanup.enabled }}
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetcleanuppolicies]
    verbs: {{ toJson $authors }}
  {{- end }}
  {{- if $.Values.delivery.enabled }}
  - apiGroups: [fleet.kubefed.io]
    resources: [fleetkustomizations]
    verbs: {{ toJson $authors }}
  {{- end }}
  - apiGroups: [types.kubefed.io]
    resources: [federatednamespaces]
    verbs: [get, list, watch]
  - apiGroups: [core.kubefed.io]
    resources: [federatedservicestatuses]
    verbs: [get, list, watch]
{{- end }}
