"""FleetKustomization: Flux's Kustomization, with a placement and a rollout."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from kubefed_py.api import names
from kubefed_py.api.crds import column, condition_path, crd_of, schema_of
from kubefed_py.api.federated import READY, Condition, Placement
from kubefed_py.api.model import Duration, InvalidError, Model, field_path, seconds
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.delivery.rules.fields import lost_field
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, Resource
from kubefed_py.rules.placement import Choice
from kubefed_py.rules.waves import Strategy

KUSTOMIZATIONS = Resource(
    names.FLEET_GROUP, names.FLEET_VERSION, "fleetkustomizations", "FleetKustomization"
)
FLUX_GROUP = "kustomize.toolkit.fluxcd.io"
SOURCE_GROUP = "source.toolkit.fluxcd.io"

FINALIZER = "fleet.kubefed.io/delivery"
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


class Reason(StrEnum):
    """Flux's reasons, and then ours."""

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
    """Ends a run."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotYetError(StepError):
    """Something has yet to appear, and is looked for sooner than a long retryInterval would."""


class RefusedError(StepError):
    """The host has said no, and will again."""


class LocalReference(Model):
    name: _Name


class Reference(LocalReference):
    namespace: _Namespace | None = None
    """The default is the FleetKustomization's own."""


class SourceReference(Reference):
    kind: Literal["GitRepository", "OCIRepository", "Bucket"]
    api_version: str | None = None
    """Not used."""


class GitReference(Model):
    commit: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None
    """A full hash. It beats the fields below, each of which beats the next."""
    name: str | None = None
    """A full reference, such as refs/pull/7/head."""
    semver: str | None = None
    """The highest tag in this range, such as `>=1.2 <2`."""
    tag: str | None = None
    branch: str | None = None
    """The default is master."""


class Git(Model):
    url: Annotated[str, Field(pattern="^(https?|ssh)://")]
    ref: GitReference | None = None
    secret_ref: LocalReference | None = None
    """Has username and password, bearerToken or ca.crt; or for SSH, identity and known_hosts."""


class Target(Model):
    group: str | None = None
    version: str | None = None
    kind: str | None = None
    name: str | None = None
    namespace: str | None = None
    label_selector: str | None = None
    annotation_selector: str | None = None


class Patch(Model):
    patch: str
    """The text of a strategic merge patch or a JSON Patch."""
    target: Target | None = None


class Image(Model):
    name: str
    new_name: str | None = None
    new_tag: str | None = None
    digest: str | None = None
    """Beats newTag."""


class CommonMetadata(Model):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class VariableSource(LocalReference):
    kind: Literal["ConfigMap", "Secret"]
    optional: bool = False
    """Take a missing one for empty."""


class PostBuild(Model):
    substitute: dict[str, str] | None = None
    """Values for ${name}. They beat those of substituteFrom."""
    substitute_from: list[VariableSource] | None = None
    """In this namespace. A later one beats an earlier one."""


class HealthCheck(Model):
    api_version: str = "apps/v1"
    kind: str
    name: _Name
    namespace: _Namespace | None = None


class SecretKey(LocalReference):
    key: str | None = None
    """The default is value, or else value.yaml."""


class KubeconfigReference(Model):
    secret_ref: SecretKey


class Decryption(Model):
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
    """Each replaces the kustomization's entry of that name."""
    components: list[str] | None = None
    """Folders, relative to path."""
    common_metadata: CommonMetadata | None = None
    """Set on every copy, but never on selectors or pod templates."""


class Custody(Model):
    """All of the spec that a deletion needs. The CRD admits no invalid value for these."""

    prune: bool
    """Delete what has left the build, and everything when this object is deleted."""
    suspend: bool = False
    """Start no new run."""
    service_account_name: _Name | None = None
    """The account in this namespace as which objects are written on the host."""


class KustomizationSpec(Recipe, Custody):
    source_ref: SourceReference | None = None
    """A Flux source."""
    git: Git | None = None
    """In place of sourceRef: a repository that is fetched without Flux."""
    placement: Placement | None = None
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
    depends_on: list[Reference] | None = None
    """FleetKustomizations that must be ready first."""
    post_build: PostBuild | None = None
    allow_empty: bool = False
    """Let a build with no objects prune everything."""
    force: bool = False
    """Replace a copy when an immutable field changes."""
    wait: bool = False
    """Be ready only when every object is healthy in every member. It beats healthChecks."""
    health_checks: list[HealthCheck] | None = None
    """Federated objects that must be healthy, each named by its own kind or that of its copies."""
    decryption: Decryption | None = None
    """Refused, since Federated* objects are no place for decrypted secrets."""

    @classmethod
    def read(cls, obj: Json) -> "KustomizationSpec":
        """Raises InvalidError, also for what no single field shows."""
        spec = cls.parse(obj.get("spec"))
        if len(obj["metadata"]["name"]) > _LONGEST_LABEL:
            raise InvalidError(
                f"metadata.name: becomes a label; use up to {_LONGEST_LABEL} characters"
            )
        if spec.decryption:
            raise InvalidError(
                "spec.decryption: is not supported, as the host's Federated* objects would hold "
                "the decrypted secrets; deliver a SealedSecret or an ExternalSecret instead"
            )
        _require_one(sourceRef=spec.source_ref, git=spec.git)
        _require_one(placement=spec.placement, kubeConfig=spec.kube_config)
        if spec.rollout:
            Strategy.read(spec.rollout)
        if spec.placement and Choice.read(spec.placement).is_blank:
            raise InvalidError("spec.placement: has neither clusters nor clusterSelector; set one")
        return spec

    @classmethod
    def read_strictly(cls, obj: Json) -> "KustomizationSpec":
        """For a file, from which the host would silently drop an unknown field."""
        spec = cls.read(obj)
        if lost := lost_field(obj["spec"], spec.to_json(), ("spec",)):
            raise InvalidError(f"{field_path(lost)}: is no field of a {KUSTOMIZATIONS.kind}")
        return spec

    @property
    def recipe(self) -> Recipe:
        return Recipe.parse(self.to_json())

    @property
    def patience(self) -> float:
        """The timeout in seconds."""
        wanted = seconds(self.timeout) if self.timeout else seconds(self.interval) - 30
        return max(wanted, _SHORTEST_TIMEOUT)

    def pause(self, *, failed: bool) -> float:
        """Seconds until the next run."""
        return max(seconds((failed and self.retry_interval) or self.interval), 1)


def _require_one(**fields: Model | None) -> None:
    first, second = fields
    given = [name for name, value in fields.items() if value is not None]
    if not given:
        raise InvalidError(f"spec: has neither {first} nor {second}; set one")
    if len(given) > 1:
        raise InvalidError(f"spec: has both {first} and {second}; keep one")


class InventoryEntry(Model):
    id: str
    """<namespace>_<name>_<group>_<kind> of a Federated* object."""
    v: str


class Inventory(Model):
    entries: list[InventoryEntry]


class KustomizationStatus(Model):
    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    """The last generation that was ready."""
    conditions: list[Condition] | None = None
    inventory: Inventory | None = None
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
