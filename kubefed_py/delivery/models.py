"""FleetKustomization: Flux's Kustomization, with a placement and a rollout."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from kubefed_py.api import names
from kubefed_py.api.crds import column, condition_path, crd_of, schema_of
from kubefed_py.api.federated import READY, PlacementSpec, StatusCondition
from kubefed_py.api.model import Duration, FieldError, Model, field_path, lost_field, seconds
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.delivery import expressions
from kubefed_py.delivery.expressions import CustomHealthCheck
from kubefed_py.delivery.ignoring import MOST_RULES, IgnoreRule, IgnoreRules, TargetSelector
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.placement import Placement

KUSTOMIZATIONS = Resource(
    names.FLEET_GROUP, names.FLEET_VERSION, names.KUSTOMIZATION_PLURAL, "FleetKustomization"
)
FLUX_GROUP = "kustomize.toolkit.fluxcd.io"
SOURCE_GROUP = "source.toolkit.fluxcd.io"

FINALIZER = names.DELIVERY_FINALIZER
REQUEST_ANNOTATION = "reconcile.fluxcd.io/requestedAt"
# On what is delivered: whose it is, and which of its labels and annotations were written for it.
NAME_LABEL = "fleet.kubefed.io/name"
NAMESPACE_LABEL = "fleet.kubefed.io/namespace"
KEYS_ANNOTATION = "fleet.kubefed.io/written-keys"
# What pruning took from an object, so that it can be put back.
EMPTIED_ANNOTATION = "fleet.kubefed.io/before-pruning"
# What an object's kubefed.io/disposable was before its owner's replaced it, in JSON.
INHERITED_ANNOTATION = "fleet.kubefed.io/before-disposable"
# Who delivered an object that now has no owner.
FORMER_OWNER_ANNOTATION = "fleet.kubefed.io/let-go-by"
# The next owner of an object that was let go, until a run has taken it over.
NEXT_OWNER_ANNOTATION = "fleet.kubefed.io/let-go-for"
# On a FederatedNamespace that was there before a build had it.
ADOPTED_ANNOTATION = "fleet.kubefed.io/adopted"
# The controller's own, which come along when a federated object is saved from a host.
CONTROLLER_ANNOTATIONS = (
    *names.MEMBER_ANNOTATIONS,
    names.PRUNED_FROM_ANNOTATION,
    names.RECORD_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
    names.STEERING_ANNOTATION,
    names.TAKEN_OVER_ANNOTATION,
    EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    INHERITED_ANNOTATION,
    NEXT_OWNER_ANNOTATION,
)

RECONCILING = "Reconciling"
HEALTHY = "Healthy"

_SHORTEST_TIMEOUT = 30.0
_LONGEST_LABEL = 63
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_Name = Annotated[str, Field(pattern=rf"^{_LABEL}(\.{_LABEL})*$", max_length=253)]
_Namespace = Annotated[str, Field(pattern=f"^{_LABEL}$", max_length=_LONGEST_LABEL)]
_Affix = Annotated[str, Field(min_length=1, max_length=200)]
_Interval = Annotated[
    Duration, Field(json_schema_extra={"pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"})
]


class RunReason(StrEnum):
    """The reasons of a FleetKustomization's conditions: Flux's, and then ours."""

    SUCCEEDED = "ReconciliationSucceeded"
    PROGRESSING = "Progressing"
    ACCESS_DENIED = "AccessDenied"
    ARTIFACT_FAILED = "ArtifactFailed"
    DEPENDENCY_NOT_READY = "DependencyNotReady"
    BUILD_FAILED = "BuildFailed"
    RECONCILIATION_FAILED = "ReconciliationFailed"
    PRUNE_FAILED = "PruneFailed"
    HEALTH_CHECK_FAILED = "HealthCheckFailed"
    INVALID_SPEC = "InvalidSpec"
    CONFLICT = "Conflict"
    ROLLOUT_STOPPED = "RolloutStopped"


class StepError(KubeFedError):
    """A step has failed, which ends the run with this reason."""

    def __init__(self, reason: RunReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotYetError(StepError):
    """Something has yet to appear. The run is retried sooner than a long retryInterval would."""


class RefusedError(StepError):
    """The host has refused a request, and would refuse it again."""


@contextmanager
def failing_as(reason: RunReason, prefix: str = "") -> Iterator[None]:
    """Turn any of our errors into a StepError with this reason."""
    try:
        yield
    except StepError:
        raise
    except KubeFedError as error:
        raise StepError(reason, f"{prefix}{error}") from None


class LocalReference(Model):
    """An object in the same namespace."""

    name: _Name


class NamespacedReference(LocalReference):
    """An object, by name and namespace."""

    namespace: _Namespace | None = None
    """The default is the FleetKustomization's own."""


class DependencyReference(NamespacedReference):
    """A FleetKustomization that must be ready first."""

    ready_expr: str | None = None
    """CEL over dep and self that says when it is ready, in place of the usual check."""


class SourceReference(NamespacedReference):
    """A Flux source."""

    kind: Literal["GitRepository", "OCIRepository", "Bucket", "ExternalArtifact"]
    api_version: str | None = None
    """Not used."""


class GitReference(Model):
    """Which commit to deliver."""

    commit: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None
    """A full hash. It beats the fields below, each of which beats the next."""
    name: str | None = None
    """A full reference, such as refs/pull/7/head."""
    semver: str | None = None
    """The highest tag in this range, such as `>=1.2 <2`."""
    tag: str | None = None
    branch: str | None = None
    """The default is master, or else the repository's default branch."""


class Git(Model):
    """A Git repository."""

    url: Annotated[str, Field(pattern="^(https?|ssh)://")]
    ref: GitReference | None = None
    secret_ref: LocalReference | None = None
    """Has the keys of a Flux GitRepository's Secret, such as username and password."""


class Patch(Model):
    """A kustomize patch, and the objects that it applies to."""

    patch: str
    """The text of a strategic merge patch or a JSON Patch."""
    target: TargetSelector | None = None


class Image(Model):
    """A new name, tag or digest for an image."""

    name: str
    new_name: str | None = None
    new_tag: str | None = None
    digest: str | None = None
    """Beats newTag."""


class CommonMetadata(Model):
    """Labels and annotations for every object."""

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class VariableSource(LocalReference):
    """A ConfigMap or Secret whose keys are variables."""

    kind: Literal["ConfigMap", "Secret"]
    optional: bool = False
    """Take a missing one for empty."""


class PostBuild(Model):
    """Variables to fill into the built manifests."""

    substitute: dict[str, str] | None = None
    """Values for ${name}. They beat those of substituteFrom."""
    substitute_from: list[VariableSource] | None = None
    """In this namespace. A later one beats an earlier one."""

    def variables(
        self, read: Iterable[tuple[VariableSource, Mapping[str, str]]]
    ) -> tuple[dict[str, str], set[str]]:
        """Return the variables, and the names that a Secret has, given each source's data."""
        variables: dict[str, str] = {}
        secret: set[str] = set()
        for source, data in read:
            variables |= data
            if source.kind == "Secret":
                secret.update(data)
        return variables | (self.substitute or {}), secret


class HealthCheckReference(Model):
    """An object that must be healthy."""

    api_version: str = "apps/v1"
    kind: str
    name: _Name
    namespace: _Namespace | None = None


class SecretKey(LocalReference):
    """A key of a Secret in the same namespace."""

    key: str | None = None
    """The default is value, or else value.yaml."""


class KubeconfigReference(Model):
    """A kubeconfig, which names the one member to deliver to."""

    secret_ref: SecretKey


class Decryption(Model):
    """Flux's settings for encrypted files."""

    provider: str
    secret_ref: LocalReference | None = None


class Recipe(Model):
    """All of the spec that a build depends on."""

    path: str | None = None
    """The folder to build. The default is the source's root."""
    target_namespace: _Namespace | None = None
    """Replaces the kustomization's namespace. It is not created."""
    name_prefix: _Affix | None = None
    name_suffix: _Affix | None = None
    patches: list[Patch] | None = None
    """Applied after the kustomization's own."""
    images: list[Image] | None = None
    """Each is merged by field into the kustomization's entry of that name."""
    components: list[str] | None = None
    """Folders, relative to path."""
    ignore_missing_components: bool = False
    """Skip those of components that the source lacks."""
    common_metadata: CommonMetadata | None = None
    """Set on every copy, but never on selectors or pod templates."""


class LifecycleSpec(Model):
    """All of the spec that a deletion needs. The CRD admits no invalid value for these."""

    prune: bool
    """Delete what has left the build."""
    deletion_policy: Literal["MirrorPrune", "Delete", "WaitForTermination", "Orphan"] | None = None
    """What becomes of all that was delivered when this is deleted. The default follows prune."""
    suspend: bool = False
    """Start no new run."""
    service_account_name: _Name | None = None
    """The account in this namespace as which objects are written on the host."""

    @property
    def prunes_on_deletion(self) -> bool:
        if self.suspend or self.deletion_policy == "Orphan":
            return False
        return self.prune or self.deletion_policy in ("Delete", "WaitForTermination")


class KustomizationSpec(Recipe, LifecycleSpec):
    """A folder of a source, how to build it, and where to deliver it."""

    source_ref: SourceReference | None = None
    """A Flux source."""
    git: Git | None = None
    """In place of sourceRef: a repository that is fetched without Flux."""
    placement: PlacementSpec | None = None
    """Which members receive the build."""
    kube_config: KubeconfigReference | None = None
    """In place of placement: the joined member whose server this kubeconfig names."""
    rollout: RolloutSpec | None = None
    """Release each build to members wave by wave, and stop at the first failure."""
    interval: _Interval
    """The pause after a success."""
    retry_interval: _Interval | None = None
    """The pause after a failure. The default is interval."""
    timeout: _Interval | None = None
    """For a fetch, a build or a wait. The default is 30s less than interval. Never under 30s."""
    depends_on: list[DependencyReference] | None = None
    """FleetKustomizations that must be ready first."""
    post_build: PostBuild | None = None
    allow_empty: bool = False
    """Let a build with no objects prune everything."""
    force: bool = False
    """Replace a copy when an immutable field changes."""
    wait: bool = False
    """Be ready only when every object is healthy in every member. It beats healthChecks."""
    health_checks: list[HealthCheckReference] | None = None
    """Federated objects that must be healthy, each named by its own kind or that of its copies."""
    health_check_exprs: list[CustomHealthCheck] | None = None
    """How to judge the copies of the delivered objects, by kind."""
    ignore: Annotated[list[IgnoreRule], Field(max_length=MOST_RULES)] | None = None
    """Fields that are the member's once a copy exists."""
    decryption: Decryption | None = None
    """Refused, since Federated* objects are no place for decrypted secrets."""

    @classmethod
    def read(cls, obj: Json) -> "KustomizationSpec":
        """Return the object's spec. Raises InvalidError, also for fields that conflict."""
        spec = cls.parse(obj.get("spec"))
        if len(obj["metadata"]["name"]) > _LONGEST_LABEL:
            raise FieldError(
                "metadata.name", f"becomes a label; use up to {_LONGEST_LABEL} characters"
            )
        if spec.decryption:
            raise FieldError(
                "spec.decryption",
                "is not supported, as the host's Federated* objects would hold "
                "the decrypted secrets; deliver a SealedSecret or an ExternalSecret instead",
            )
        _require_one(sourceRef=spec.source_ref, git=spec.git)
        _require_one(placement=spec.placement, kubeConfig=spec.kube_config)
        if spec.rollout:
            spec.rollout.check_waves()
        if spec.placement and Placement.read(spec.placement).is_blank:
            raise FieldError("spec.placement", "has neither clusters nor clusterSelector; set one")
        IgnoreRules(spec.ignore or [])
        ready = [each.ready_expr for each in spec.depends_on or []]
        expressions.check(spec.health_check_exprs or [], ready)
        return spec

    @classmethod
    def read_strictly(cls, obj: Json) -> "KustomizationSpec":
        """Like `read`, but refuse an unknown field, which the host would silently drop."""
        spec = cls.read(obj)
        if lost := lost_field(obj["spec"], spec.to_json(), ("spec",)):
            raise FieldError(field_path(lost), f"is no field of a {KUSTOMIZATIONS.kind}")
        return spec

    @property
    def recipe(self) -> Recipe:
        return Recipe.parse(self.to_json())

    @property
    def timeout_seconds(self) -> float:
        wanted = seconds(self.timeout) if self.timeout else seconds(self.interval) - 30
        return max(wanted, _SHORTEST_TIMEOUT)

    def pause(self, *, failed: bool) -> float:
        """Return the seconds until the next run."""
        return max(seconds((failed and self.retry_interval) or self.interval), 1)


def _require_one(**fields: Model | None) -> None:
    given = [name for name, value in fields.items() if value is not None]
    if not given:
        raise FieldError("spec", f"has neither {' nor '.join(fields)}; set one")
    if len(given) > 1:
        raise FieldError("spec", f"has both {' and '.join(fields)}; keep one")


class InventoryEntry(Model):
    """One delivered object."""

    id: str
    """<namespace>_<name>_<group>_<kind> of a Federated* object."""
    v: str


class StoredInventory(Model):
    """The objects that were delivered."""

    entries: list[InventoryEntry]


class KustomizationStatus(Model):
    """What was last delivered, and how that went."""

    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    """The last generation that was ready."""
    conditions: list[StatusCondition] | None = None
    inventory: StoredInventory | None = None
    last_attempted_revision: str | None = None
    last_applied_revision: str | None = None
    last_handled_reconcile_at: str | None = None


def delivery_crd() -> Json:
    return crd_of(
        KUSTOMIZATIONS,
        {
            "spec": schema_of(KustomizationSpec),
            "status": {**schema_of(KustomizationStatus), "default": {}},
        },
        ["fks"],
        [
            column("Ready", condition_path(READY, "status")),
            column("Status", condition_path(READY, "message")),
        ],
    )


def flux_option(obj: Json | None, name: str) -> list[object]:
    """Return the values of Flux's label and annotation of this name, such as `prune`."""
    fields = ("labels", "annotations")
    return [dig(obj, "metadata", field, f"{FLUX_GROUP}/{name}") for field in fields]


def has_flux_option(federated: Json | None, name: str, value: str) -> bool:
    """Whether a federated object or its template sets Flux's option to this value."""
    found = flux_option(federated, name) + flux_option(dig(federated, "spec", "template"), name)
    return value.lower() in (str(each).lower() for each in found)


def owner_labels(owner: Key) -> dict[str, str]:
    """Return the labels of the objects that this FleetKustomization has delivered."""
    return {NAME_LABEL: owner.name, NAMESPACE_LABEL: owner.namespace}


def owner_selector(owner: Key) -> str:
    return ",".join(f"{name}={value}" for name, value in owner_labels(owner).items())
