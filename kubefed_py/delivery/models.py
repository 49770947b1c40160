"""What the two kinds of delivery, FleetKustomization and FleetHelmRelease, have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from kubefed_py.api import names
from kubefed_py.api.federated import PlacementSpec, StatusCondition
from kubefed_py.api.model import Duration, FieldError, Model, seconds
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.target_names import LONGEST_NAME
from kubefed_py.delivery import expressions
from kubefed_py.delivery.expressions import CustomHealthCheck
from kubefed_py.delivery.ignoring import MOST_RULES, IgnoreRule, IgnoreRules, TargetSelector
from kubefed_py.errors import KubeFedError
from kubefed_py.fields.unknown import refuse_unknown
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.placement import Placement

KUSTOMIZATIONS = Resource(
    names.FLEET_GROUP, names.FLEET_VERSION, names.KUSTOMIZATION_PLURAL, "FleetKustomization"
)
HELM_RELEASES = Resource(
    names.FLEET_GROUP, names.FLEET_VERSION, names.HELM_RELEASE_PLURAL, "FleetHelmRelease"
)
DELIVERIES = {each.kind: each for each in (KUSTOMIZATIONS, HELM_RELEASES)}
FLUX_GROUP = "kustomize.toolkit.fluxcd.io"
SOURCE_GROUP = "source.toolkit.fluxcd.io"

FINALIZER = names.DELIVERY_FINALIZER
REQUEST_ANNOTATION = "reconcile.fluxcd.io/requestedAt"
# On what is delivered: whose it is, and which of its labels and annotations were written for it.
NAME_LABEL = names.DELIVERY_NAME_LABEL
NAMESPACE_LABEL = names.DELIVERY_NAMESPACE_LABEL
KIND_LABEL = "fleet.kubefed.io/kind"  # absent for a FleetKustomization
KEYS_ANNOTATION = "fleet.kubefed.io/written-keys"
# What an object's kubefed.io/disposable was before its owner's replaced it, in JSON.
INHERITED_ANNOTATION = "fleet.kubefed.io/before-disposable"
# Who delivered an object that now has no owner.
FORMER_OWNER_ANNOTATION = names.FORMER_OWNER_ANNOTATION
# The next owner of an object that was let go, until a run has taken it over.
NEXT_OWNER_ANNOTATION = "fleet.kubefed.io/let-go-for"
# On a FederatedNamespace that was there before a build had it.
ADOPTED_ANNOTATION = "fleet.kubefed.io/adopted"
# On a FederatedNamespace that a run has made for a chart's release, and that any run may widen.
IMPLICIT_ANNOTATION = names.IMPLICIT_ANNOTATION
# On a decrypted Secret on the host: the name of the FederatedSecret that follows it.
DECRYPTED_FOR_ANNOTATION = "fleet.kubefed.io/decrypted-for"
# The controller's own, which come along when a federated object is saved from a host.
CONTROLLER_ANNOTATIONS = (
    *names.MEMBER_ANNOTATIONS,
    names.CHOSEN_BY_ANNOTATION,
    names.DECRYPTED_ANNOTATION,
    names.PRUNED_AMONG_ANNOTATION,
    names.PRUNED_FROM_ANNOTATION,
    names.PRUNED_WHERE_ABSENT_ANNOTATION,
    names.RECORD_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
    names.STEERING_ANNOTATION,
    names.TAKEN_OVER_ANNOTATION,
    names.EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    IMPLICIT_ANNOTATION,
    INHERITED_ANNOTATION,
    NEXT_OWNER_ANNOTATION,
)

RECONCILING = "Reconciling"
HEALTHY = "Healthy"

_SHORTEST_TIMEOUT = 30.0
_LONGEST_LABEL = 63
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
Name = Annotated[str, Field(pattern=rf"^{_LABEL}(\.{_LABEL})*$", max_length=253)]
Namespace = Annotated[str, Field(pattern=f"^{_LABEL}$", max_length=_LONGEST_LABEL)]
_Affix = Annotated[str, Field(min_length=1, max_length=200)]
Interval = Annotated[
    Duration, Field(json_schema_extra={"pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$"})
]


class DeliveryKey(NamedTuple):
    """Names a FleetKustomization or a FleetHelmRelease."""

    kind: str
    key: Key

    @classmethod
    def of(cls, obj: Json) -> "DeliveryKey":
        return cls(obj["kind"], Key.of(obj))

    @classmethod
    def parse(cls, text: str) -> "DeliveryKey":
        kind, _, key = text.rpartition(" ")
        return cls(kind if kind in DELIVERIES else KUSTOMIZATIONS.kind, Key.parse(key))

    @classmethod
    def needed_by(cls, obj: Json, entry: Json) -> "DeliveryKey":
        """Return the delivery that an entry of the `dependsOn` of `obj` names."""
        namespace = entry.get("namespace") or Key.of(obj).namespace
        return cls(entry.get("kind") or obj["kind"], Key(namespace, entry["name"]))

    @property
    def resource(self) -> Resource:
        return DELIVERIES[self.kind]

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @property
    def stored(self) -> str:
        """Its form in annotations, which `parse` reads. It lacks the kind if the labels do."""
        return str(self.key if self.resource == KUSTOMIZATIONS else self)

    @property
    def labels(self) -> dict[str, str]:
        """The labels of the objects that it has delivered."""
        kind = {} if self.resource == KUSTOMIZATIONS else {KIND_LABEL: self.kind}
        return {NAME_LABEL: self.key.name, NAMESPACE_LABEL: self.namespace, **kind}

    @property
    def selector(self) -> str:
        """The label selector of the objects that it has delivered."""
        terms = [f"{name}={value}" for name, value in self.labels.items()]
        return ",".join(terms if KIND_LABEL in self.labels else [*terms, f"!{KIND_LABEL}"])

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class RunReason(StrEnum):
    """The reasons of a delivery's conditions: Flux's, and then ours."""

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

    name: Name
    """The name of the object."""


class NamespacedReference(LocalReference):
    """An object, by name and namespace."""

    namespace: Namespace | None = None
    """The namespace of the object. The default is this object's own."""


class DependencyReference(NamespacedReference):
    """A delivery that must be ready first."""

    kind: Literal["FleetKustomization", "FleetHelmRelease"] | None = None
    """The kind of the delivery. The default is this object's own."""
    ready_expr: str | None = None
    """CEL over dep and self that says when it is ready, in place of the usual check."""


class SourceReference(NamespacedReference):
    """A Flux source."""

    kind: Literal["GitRepository", "OCIRepository", "Bucket", "ExternalArtifact"]
    """The kind of Flux source."""
    api_version: str | None = None
    """Not used."""


class GitReference(Model):
    """Which commit to deliver."""

    commit: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None
    """A full hash.

    If several fields are set, the first of commit, name, semver, tag and branch wins.
    """
    name: str | None = None
    """A full reference, such as refs/pull/7/head."""
    semver: str | None = None
    """The highest tag in this range, such as `>=1.2 <2`."""
    tag: str | None = None
    """The name of a tag."""
    branch: str | None = None
    """The default is master, or else the repository's default branch."""


class Git(Model):
    """A Git repository."""

    url: Annotated[str, Field(pattern="^(https?|ssh)://")]
    """The URL of the repository."""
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
    """The image to change."""
    new_name: str | None = None
    """Its new name."""
    new_tag: str | None = None
    """Its new tag."""
    digest: str | None = None
    """Its new digest, which wins over newTag."""


class CommonMetadata(Model):
    """Labels and annotations for every object."""

    labels: dict[str, str] | None = None
    """The labels to set."""
    annotations: dict[str, str] | None = None
    """The annotations to set."""


class HealthCheckReference(Model):
    """An object that must be healthy."""

    api_version: str = "apps/v1"
    """The object's API version."""
    kind: str
    """The object's kind, or that of its copies."""
    name: Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
    """The object's name."""
    namespace: Namespace | None = None
    """The object's namespace. The default is that of this object."""


class Customization(Model):
    """The changes that both kinds of delivery make to their manifests."""

    target_namespace: Namespace | None = None
    """Where the objects go. It replaces a kustomization's namespace, and is a chart's default."""
    patches: list[Patch] | None = None
    """Patches to apply after the source's own."""
    images: list[Image] | None = None
    """Images to change. Each is merged by field into a kustomization's entry of that name."""
    common_metadata: CommonMetadata | None = None
    """Metadata to set on every copy, but never on selectors or pod templates."""


class Recipe(Customization):
    """All of a spec that kustomize's output depends on."""

    path: str | None = None
    """The folder to build. The default is the source's root."""
    name_prefix: _Affix | None = None
    """Text to put before each object's name."""
    name_suffix: _Affix | None = None
    """Text to put after each object's name."""
    components: list[str] | None = None
    """Kustomize components to add, as folders relative to path."""
    ignore_missing_components: bool = False
    """Skip those of components that the source lacks."""


class LifecycleSpec(Model):
    """All of the spec that a deletion needs. The CRDs admit no invalid value for these."""

    prune: bool = True
    """Delete what has left the build. The default is true."""
    deletion_policy: Literal["MirrorPrune", "Delete", "WaitForTermination", "Orphan"] | None = None
    """What becomes of all that was delivered when this is deleted. The default follows prune."""
    suspend: bool = False
    """Start no new run."""
    service_account_name: Name | None = None
    """The account in this namespace as which objects are written on the host."""

    @property
    def prunes_on_deletion(self) -> bool:
        if self.suspend or self.deletion_policy == "Orphan":
            return False
        return self.prune or self.deletion_policy in ("Delete", "WaitForTermination")


class DeliverySpec(Customization, LifecycleSpec):
    """The fields of both kinds of delivery: where a build goes, when, and what it waits for."""

    placement: PlacementSpec | None = None
    """Which members receive the build."""
    rollout: RolloutSpec | None = None
    """Release each build to members wave by wave, and stop at the first failure."""
    interval: Interval = "10m"
    """The time between a successful run and the next. The default is 10m."""
    retry_interval: Interval | None = None
    """The time between a failed run and the next. The default is interval."""
    timeout: Interval | None = None
    """The limit for a fetch, a build or a wait.

    It is 30s at least, and by default interval less 30s.
    """
    depends_on: list[DependencyReference] | None = None
    """FleetKustomizations and FleetHelmReleases that must be ready first."""
    allow_empty: bool = False
    """Let a build with no objects prune everything."""
    force: bool = False
    """Replace a copy when an immutable field changes."""
    wait: bool = False
    """Be ready only when every object is healthy in every member. It replaces healthChecks."""
    health_checks: list[HealthCheckReference] | None = None
    """Federated objects that must be healthy, each named by its own kind or that of its copies."""
    health_check_exprs: list[CustomHealthCheck] | None = None
    """How to judge the copies of the delivered objects, by kind."""
    ignore: Annotated[list[IgnoreRule], Field(max_length=MOST_RULES)] | None = None
    """Fields that are the member's once a copy exists."""

    @classmethod
    def read(cls, obj: Json) -> Self:
        """Return the object's spec. Raises InvalidError, also for fields that conflict."""
        spec = cls.parse(obj.get("spec"))
        if len(obj["metadata"]["name"]) > _LONGEST_LABEL:
            raise FieldError(
                "metadata.name", f"becomes a label; use up to {_LONGEST_LABEL} characters"
            )
        spec.check()
        return spec

    @classmethod
    def read_strictly(cls, obj: Json) -> Self:
        """Like `read`, but refuse an unknown field, which the host would silently drop."""
        spec = cls.read(obj)
        refuse_unknown(obj["spec"], spec, f"a {obj['kind']}")
        return spec

    def check(self) -> None:
        """Raise InvalidError for what a schema cannot rule out."""
        if self.rollout:
            self.rollout.check_waves()
        if self.placement and self.placement.same_as:
            cure = "use count, or put both in one build or in a FederatedNamespace with a count"
            raise FieldError("spec.placement.sameAs", f"cannot be used on a delivery; {cure}")
        if self.placement and Placement.read(self.placement).is_blank:
            raise FieldError("spec.placement", "has neither clusters nor clusterSelector; set one")
        IgnoreRules(self.ignore or [])
        ready = [each.ready_expr for each in self.depends_on or []]
        expressions.check(self.health_check_exprs or [], ready)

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


def require_one(where: str, **fields: object) -> None:
    """Raise FieldError unless exactly one of the fields of the map at `where` is set."""
    given = [name for name, value in fields.items() if value is not None]
    if not given:
        raise FieldError(where, f"has neither {' nor '.join(fields)}; set one")
    if len(given) > 1:
        raise FieldError(where, f"has both {' and '.join(given[:2])}; keep one")


class InventoryEntry(Model):
    """One delivered object."""

    id: str
    """<namespace>_<name>_<group>_<kind> of a Federated* object."""
    v: str
    """The object's API version."""


class StoredInventory(Model):
    """The objects that were delivered."""

    entries: list[InventoryEntry]
    """One entry for each object."""


class MemberRelease(Model):
    """The release of a chart that some members are given."""

    members: list[str]
    """The members that are given this release."""
    revision: int
    """1 is the install. Each later change of the chart or of a member's values adds one."""
    digest: str
    """A digest of its inputs, by which a change is noticed."""
    hooks: str = ""
    """A digest of its hook Jobs and Pods."""


class DeliveryStatus(Model):
    """What was last delivered, and how that went."""

    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    """The last generation that was ready."""
    conditions: list[StatusCondition] | None = None
    """Whether the delivery is ready, at work or stalled."""
    inventory: StoredInventory | None = None
    last_attempted_revision: str | None = None
    """The source's revision in the latest run."""
    last_applied_revision: str | None = None
    """The source's revision in the latest run that succeeded."""
    last_handled_reconcile_at: str | None = None
    """The last request of `kubefedctl reconcile` that was served."""
    warnings: list[str] | None = None
    """What the last build left out, or may have got wrong."""
    member_releases: list[MemberRelease] | None = None
    """Only for a FleetHelmRelease: each member's Helm release, which decides when hooks run."""
    released_config_digest: str | None = None
    """A digest of the chart, spec and values. An undo lasts until it changes."""
    pending_types: list[str] | None = None
    """The types that a run has begun to enable."""


def flux_option(obj: Json | None, name: str) -> list[object]:
    """Return the values of Flux's label and annotation of this name, such as `prune`."""
    fields = ("labels", "annotations")
    return [dig(obj, "metadata", field, f"{FLUX_GROUP}/{name}") for field in fields]


def has_flux_option(federated: Json | None, name: str, value: str) -> bool:
    """Whether a federated object or its template sets Flux's option to this value."""
    found = flux_option(federated, name) + flux_option(dig(federated, "spec", "template"), name)
    return value.lower() in (str(each).lower() for each in found)


def source_fields(obj: Json) -> Json:
    """Return the part of a delivery's spec that has its `git` or `sourceRef`."""
    fields: Json = obj["spec"].get("chart") or obj["spec"]
    return fields
