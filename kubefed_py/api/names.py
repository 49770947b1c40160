"""Names that live in users' clusters. None of them may ever change."""

SYSTEM_NAMESPACE = "kube-federation-system"
BUILT_IN_NAMESPACES = ("default", "kube-system", "kube-public")
CONFIG_NAME = "kubefed"
CORE_GROUP = "core.kubefed.io"
TYPES_GROUP = "types.kubefed.io"
# A kind whose Federated* names are taken in one of these gets the next. The list is short and
# fixed, because RBAC must name each group.
TYPES_GROUPS = (TYPES_GROUP, "types2.kubefed.io", "types3.kubefed.io", "types4.kubefed.io")
VERSION = "v1beta1"
FLEET_GROUP = "fleet.kubefed.io"
FLEET_VERSION = "v1alpha1"
KUSTOMIZATION_PLURAL = "fleetkustomizations"
HELM_RELEASE_PLURAL = "fleethelmreleases"

FIELD_MANAGER = "kubefed"
# The server derived this from the name of KubeFed's binary.
KUBEFED_FIELD_MANAGER = "controller-manager"
# Marks an object that we have orphaned.
ORPHAN_MANAGER = "kubefed-orphan"
LEASE_NAME = "kubefed-controller"
# Renewed by a controller that runs without leader election.
HEARTBEAT_LEASE_NAME = "kubefed-controller-heartbeat"
KUBEFED_LOCK = "kubefed-controller-manager"
KUBEFED_WEBHOOK_SERVICE = "kubefed-admission-webhook"

# On federated objects and their configuration.
SYNC_FINALIZER = "kubefed.io/sync-controller"
TYPE_CONFIG_FINALIZER = "core.kubefed.io/federated-type-config"
DELIVERY_FINALIZER = "fleet.kubefed.io/delivery"
DELIVERY_NAME_LABEL = "fleet.kubefed.io/name"
DELIVERY_NAMESPACE_LABEL = "fleet.kubefed.io/namespace"
FORMER_OWNER_ANNOTATION = "fleet.kubefed.io/let-go-by"
IMPLICIT_ANNOTATION = "fleet.kubefed.io/implicit"
ORPHAN_ANNOTATION = "kubefed.io/orphan"
DELETE_OPTIONS_ANNOTATION = "kubefed.io/deleteoption"
RECREATE_ANNOTATION = "kubefed.io/recreate"
DISPOSABLE_ANNOTATION = "kubefed.io/disposable"
SENSITIVE_ANNOTATION = "kubefed.io/sensitive"
TARGET_NAME_ANNOTATION = "kubefed.io/target-name"
MEMBERS_ANNOTATION = "kubefed.io/members"
MOVING_TO_ANNOTATION = "kubefed.io/moving-to"
APPROVED_REMOVALS_ANNOTATION = "kubefed.io/approved-removals"
KEPT_COPIES_ANNOTATION = "kubefed.io/kept-copies"
RUNS_ANNOTATION = "kubefed.io/runs"
CHOICE_ANNOTATION = "kubefed.io/chosen-members"
# On an object with its delivery's `count`: that delivery, which chooses for it, or else nobody.
CHOSEN_BY_ANNOTATION = "kubefed.io/chosen-by"
CHOSEN_BY_NOBODY = "nobody"
# These are about one host's copies, and never come from a file.
MEMBER_ANNOTATIONS = (
    MEMBERS_ANNOTATION,
    MOVING_TO_ANNOTATION,
    APPROVED_REMOVALS_ANNOTATION,
    KEPT_COPIES_ANNOTATION,
    RUNS_ANNOTATION,
    CHOICE_ANNOTATION,
)
# Both name a FleetRollout: the object's own, and another owner's that it is released by.
RECORD_ANNOTATION = "kubefed.io/rollout-record"
RELEASED_BY_ANNOTATION = "kubefed.io/released-by"
# On an object that a build took over, and did not create. No undo may remove its copies.
TAKEN_OVER_ANNOTATION = "kubefed.io/taken-over"
# On an object that has left its build: the members that are to lose their copies, so far.
PRUNED_FROM_ANNOTATION = "kubefed.io/pruned-from"
# Beside it: how many copies the whole prune had yet to take from each, as in `a=3,b=150`.
PRUNED_AMONG_ANNOTATION = "kubefed.io/pruned-among"
# As `pruned-from`, for one that stays in its build. It acts only where `renderedFor` says absent.
PRUNED_WHERE_ABSENT_ANNOTATION = "kubefed.io/pruned-where-absent"
# On one that pruning has placed nowhere: the placement that it had.
EMPTIED_ANNOTATION = "fleet.kubefed.io/before-pruning"
# On a rollout's owner, so that RBAC on the owner decides who steers.
STEERING_ANNOTATION = "kubefed.io/steering"

# On a FleetRollout that held its own record, and replaced a lost one.
LOST_ANNOTATION = "kubefed.io/record-was-lost"

# On the Secrets that keep a rollout's record and its revisions. Each holds the owner's UID.
RECORD_LABEL = "kubefed.io/record-of"
REVISION_LABEL = "kubefed.io/revision-of"

# On a Secret or ConfigMap on the host that `spec.templateFrom` may name.
SOURCE_LABEL = "kubefed.io/source"
# On a FederatedSecret whose source a delivery decrypts: its keys, and a digest of the ciphertext.
DECRYPTED_ANNOTATION = "kubefed.io/decrypted"

# On each of our CRDs: the release that wrote it.
RELEASE_LABEL = "kubefed.io/release"
# On Federated* CRDs: the type that their objects wrap.
TARGET_ANNOTATION = "kubefed.io/target-type"

# On a KubeFedCluster. A pause may also be on the KubeFedConfig, for all members.
PAUSED_ANNOTATION = "kubefed.io/paused"
CORDONED_ANNOTATION = "kubefed.io/cordoned"
DRAINING_ANNOTATION = "kubefed.io/draining"
CLAIM_ANNOTATION = "kubefed.io/claim"
RECENT_REMOVALS_ANNOTATION = "kubefed.io/recent-removals"
SHARD_NOTES_ANNOTATION = "kubefed.io/shard-notes"

# The ConfigMap on the host from which tenants learn the members and the types.
FLEET_INFO_NAME = "kubefed-fleet-info"
FLEET_INFO_LABEL = "kubefed.io/fleet-info"

# The ConfigMap in each member that says whose it is.
STAMP_NAME = "kubefed-member"

# On copies.
MANAGED_LABEL = "kubefed.io/managed"
MANAGED_SELECTOR = f"{MANAGED_LABEL}=true"
HASH_ANNOTATION = "kubefed.io/hash"
EDIT_ANNOTATION = "kubefed.io/written-for"
IGNORED_FIELDS_ANNOTATION = "kubefed.io/ignored-fields"
NO_TEMPLATE_ANNOTATION = "kubefed.io/no-template"
TRACKING_ANNOTATION = "kubefed.io/tracking-id"
PULL_SECRETS_ANNOTATION = "kubefed.io/image-pull-secrets"
COPY_ANNOTATIONS = (
    HASH_ANNOTATION,
    EDIT_ANNOTATION,
    IGNORED_FIELDS_ANNOTATION,
    NO_TEMPLATE_ANNOTATION,
    TRACKING_ANNOTATION,
    PULL_SECRETS_ANNOTATION,
)

# On what `join` creates. The value is `<member>-<host>`.
JOINED_ANNOTATION = "kubefed.io/created-by-join"

# KubeFed's, before August 2019.
LEGACY_GROUPS = ("types.federation.k8s.io", "types.kubefed.k8s.io")
LEGACY_ORPHAN_ANNOTATIONS = ("federation.k8s.io/orphan", "kubefed.k8s.io/orphan")


def is_our_group(group: str) -> bool:
    return group.endswith(".kubefed.io")
