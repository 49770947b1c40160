{{/* Not KubeFed's names, so that both can be installed during a migration. */}}
{{- define "kubefed.selector" -}}
app.kubernetes.io/name: kubefed-py
{{- end }}

{{- define "kubefed.labels" -}}
{{ include "kubefed.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "kubefed.metadata" -}}
name: kubefed-py
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kubefed.labels" . | nindent 2 }}
{{- end }}

{{/* A map of labels or annotations. `--set` makes numbers and booleans, which they may not hold. */}}
{{- define "kubefed.strings" -}}
{{- $strings := dict }}
{{- range $name, $value := . }}{{ $_ := set $strings $name (toString $value) }}{{ end }}
{{- toYaml $strings }}
{{- end }}

{{- define "kubefed.scope" -}}
{{ .Values.global.scope | default "Cluster" }}
{{- end }}

{{/* "Cluster" or nothing, to put before "Role" and "RoleBinding". */}}
{{- define "kubefed.reach" -}}
{{ if eq (include "kubefed.scope" .) "Cluster" }}Cluster{{ end }}
{{- end }}

{{/* "true" or nothing. After `helm upgrade --reuse-values`, a newer value has no default. */}}
{{- define "kubefed.upgradesCrds" -}}
{{ if dig "upgrade" true (.Values.crds | default dict) }}true{{ end }}
{{- end }}

{{- define "kubefed.groups" -}}
{{ prepend .Values.extraFederatedGroups "types.kubefed.io" | uniq | toJson }}
{{- end }}

{{- define "kubefed.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Delete=false,Prune=false
{{- end }}

{{/* The KubeFedConfig's spec, with only the values that are set. */}}
{{- define "kubefed.config" -}}
{{- $v := .Values.controllermanager }}
{{- $sections := dict
  "controllerDuration" (dict
    "availableDelay" $v.clusterAvailableDelay
    "unavailableDelay" $v.clusterUnavailableDelay
    "cacheSyncTimeout" $v.cacheSyncTimeout)
  "leaderElect" (dict
    "leaseDuration" $v.leaderElectLeaseDuration
    "renewDeadline" $v.leaderElectRenewDeadline
    "retryPeriod" $v.leaderElectRetryPeriod
    "resourceLock" $v.leaderElectResourceLock)
  "clusterHealthCheck" (dict
    "period" $v.clusterHealthCheckPeriod
    "timeout" $v.clusterHealthCheckTimeout
    "failureThreshold" $v.clusterHealthCheckFailureThreshold
    "successThreshold" $v.clusterHealthCheckSuccessThreshold)
  "syncController" $v.syncController
  "statusController" $v.statusController }}
{{- $spec := dict "scope" (include "kubefed.scope" .) }}
{{- range $section, $fields := $sections }}
  {{- range $field, $value := $fields }}
    {{- if $value }}{{ $_ := merge $spec (dict $section (dict $field $value)) }}{{ end }}
  {{- end }}
{{- end }}
{{- $gates := list }}
{{- range $name, $switch := $v.featureGates }}
  {{- if $switch }}{{ $gates = append $gates (dict "name" $name "configuration" $switch) }}{{ end }}
{{- end }}
{{- if $gates }}{{ $_ := set $spec "featureGates" $gates }}{{ end }}
{{- toYaml $spec }}
{{- end }}
