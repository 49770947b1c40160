{{- $manager := .Values.controllermanager }}
{{- $controller := $manager.controller }}
{{- $shards := int $controller.shards }}
{{- if $manager.enabled }}
{{- if and $controller.replicaCount (lt (int $controller.replicaCount) $shards) }}
{{- fail "controllermanager.controller.replicaCount is below shards; each shard needs a replica" }}
{{- end }}
{{- if and (gt $shards 1) (eq .Values.global.scope "Namespaced") }}
{{- fail "controllermanager.controller.shards: the scope Namespaced has one namespace; set it to 1" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubefed.metadata" . | nindent 2 }}
  {{- with $controller.annotations }}
  annotations:
    {{- include "kubefed.strings" . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ $controller.replicaCount }}
  selector:
    matchLabels:
      {{- include "kubefed.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kubefed.labels" . | nindent 8 }}
      annotations:
        {{- /* The config is read once, so a change needs new pods. */}}
        {{- $own := dict "checksum/config" (include "kubefed.config" . | sha256sum) }}
        {{- if $controller.forceRedeployment }}
        {{- $_ := set $own "rollme" (randAlphaNum 5) }}
        {{- end }}
        {{- include "kubefed.strings" (merge $own ($controller.podAnnotations | default dict)) | nindent 8 }}
    spec:
      serviceAccountName: kubefed-py
      securityContext: {{ toJson $controller.podSecurityContext }}
      {{- with $controller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $manager.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with $manager.commonNodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with $manager.commonTolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with $controller.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "kubefed.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: controller
          {{- $image := list $controller.repository $controller.image | compact | join "/" }}
          image: {{ print $image ":" ($controller.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ $controller.imagePullPolicy }}
          {{- /* When git is stopped, its children pass to the first process, which must reap them. */}}
          command: [tini, --, kubefed-controller]
          args:
            - --kubefed-namespace={{ .Release.Namespace }}
            - --v={{ $controller.logLevel }}
            {{- if not (kindIs "invalid" $controller.maxRemovals) }}
            - --max-removals={{ int64 $controller.maxRemovals }}
            {{- end }}
            {{- if gt $shards 1 }}
            - --shards={{ $shards }}
            {{- end }}
            {{- if not $controller.guardDeletions }}
            - --guard-deletions=false
            {{- end }}
            {{- if not (include "kubefed.upgradesCrds" .) }}
            - --upgrade-crds=false
            {{- end }}
            {{- if .Values.cleanup.enabled }}
            - --enable-cleanup
            {{- end }}
            {{- range $controller.allowExecPlugins }}
            - {{ print "--allow-exec-plugin=" . | quote }}
            {{- end }}
            {{- if .Values.delivery.enabled }}
            - --enable-delivery
            - --scratch-dir=/scratch
            - --default-service-account={{ .Values.delivery.defaultServiceAccount }}
            {{- if .Values.delivery.allowCrossNamespaceRefs }}
            - --allow-cross-namespace-refs
            {{- end }}
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- range $name, $value := $controller.env }}
            - name: {{ quote $name }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $controller.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.delivery.enabled }}
            - {name: scratch, mountPath: /scratch}
            {{- end }}
      volumes:
        {{- /* Members' client keys pass through it, so it stays off the node's disk. */}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- if .Values.delivery.enabled }}
        - name: scratch
          emptyDir: {sizeLimit: {{ quote .Values.delivery.scratchSize }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kubefed.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kubefed.selector" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: kubefed-py
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- /* Ours come first, as the ServiceMonitor selects by them. */}}
    {{- $labels := merge (include "kubefed.labels" . | fromYaml) (($manager.service).labels | default dict) }}
    {{- include "kubefed.strings" $labels | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "kubefed.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- end }}
