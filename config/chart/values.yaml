# Keys that KubeFed's chart had keep their meaning. An empty value takes the controller's default.
global:
  # Cluster serves every namespace, Namespaced only the release's. Never change it afterwards.
  scope: Cluster

# false leaves the KubeFedConfig and the types to whoever made them: KubeFed, or `kubefedctl init`.
installConfig: true
# Default types to leave out, such as [secrets, jobs.batch].
omitTypes: []
# API groups of Federated* kinds besides types.kubefed.io, as given to `enable --federated-group`.
extraFederatedGroups: []

controllermanager:
  enabled: true

  # The KubeFedConfig.
  clusterAvailableDelay:
  clusterUnavailableDelay:
  cacheSyncTimeout:
  leaderElectLeaseDuration:
  leaderElectRenewDeadline:
  leaderElectRetryPeriod:
  leaderElectResourceLock:
  clusterHealthCheckPeriod:
  clusterHealthCheckTimeout:
  clusterHealthCheckFailureThreshold:
  clusterHealthCheckSuccessThreshold:
  syncController: {}
  statusController: {}
  featureGates: {}

  commonNodeSelector: {}
  commonTolerations: []
  imagePullSecrets: []
  # The Service for metrics.
  service:
    labels: {}

  controller:
    # Where the image is. From a checkout, run `make image`, push it, and name its repository here.
    repository: ""
    image: kubefed-py
    # The default is the chart's appVersion.
    tag: ""
    imagePullPolicy: IfNotPresent
    replicaCount: 2
    # Split the namespaces among this many replicas. Those beyond it stand by.
    shards: 1
    logLevel: 2
    # More removals than this from one member wait for approval. 0 sets no limit.
    maxRemovals:
    # Count the deletion of federated objects too.
    guardDeletions: true
    # Commands that members' kubeconfigs may run. They must be in the image.
    allowExecPlugins: []
    extraArgs: []
    # NAME: value
    env: {}
    # On the Deployment.
    annotations: {}
    podAnnotations: {}
    # Replace the pods at every upgrade.
    forceRedeployment: false
    serviceAccountAnnotations: {}
    priorityClassName: ""
    # The default prefers a different node for each replica.
    affinity: {}
    podSecurityContext:
      runAsNonRoot: true
      seccompProfile:
        type: RuntimeDefault
    resources:
      requests:
        cpu: 200m
        memory: 256Mi
      limits:
        memory: 1Gi

cleanup:
  # Run FleetCleanupPolicies and ClusterFleetCleanupPolicies.
  enabled: false
  # Policies with `host: true` can delete Federated* objects. For other kinds, add RBAC rules
  # that let the controller delete them, and list every kind to see what would go with them.
  hostRules: []

# The controller brings our CRDs up to date, which Helm does not. A type that you enable can have
# any name, so it may then patch every CRD. The scope Namespaced never has that right.
crds:
  upgrade: true

# For spec.templateFrom, the controller may list and watch Secrets and ConfigMaps in every namespace
# that it serves. Without that right, only the objects that use the field are held.
sources:
  enabled: true

# Folders and charts. The controller may then read Secrets, and act as ServiceAccounts, in every
# namespace that it serves.
delivery:
  enabled: false
  # For those that name no account.
  defaultServiceAccount: default
  # Let sourceRef and dependsOn name another namespace.
  allowCrossNamespaceRefs: false
  # Of the volume in which sources are unpacked.
  scratchSize: 4Gi
  # Flux's default NetworkPolicies keep us from downloading a sourceRef's artifact. This adds one
  # that lets us in. Leave it off if Flux has none: it would shut out others, such as Prometheus.
  fluxNetworkPolicy:
    enabled: false
    namespace: flux-system

tenants:
  # More Federated* plurals for the tenant roles, such as [federatedstatefulsets].
  extraResources: []
  # Give these rights to everyone who is bound to Kubernetes' own admin, edit or view.
  aggregate: false
  # Who may read members' names, labels and readiness, as a tenant's `kubefedctl` must.
  fleetInfoGroups: ["system:authenticated"]

# The first two need the Prometheus Operator's CRDs.
monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
