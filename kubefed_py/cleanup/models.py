"""FleetCleanupPolicy and ClusterFleetCleanupPolicy: Kyverno's spec, and where it runs.

Docstrings here become descriptions in the CRDs, so what is only for us is in comments.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from kubefed_py.api.crds import PRESERVE_UNKNOWN_FIELDS, column, condition_path, crd_of, schema_of
from kubefed_py.api.federated import READY, PlacementSpec, StatusCondition
from kubefed_py.api.model import Model, Subdomain, Time
from kubefed_py.api.names import FLEET_GROUP, FLEET_VERSION
from kubefed_py.api.selectors import LabelSelector
from kubefed_py.objects import Json, Resource

POLICIES = Resource(FLEET_GROUP, FLEET_VERSION, "fleetcleanuppolicies", "FleetCleanupPolicy")
CLUSTER_POLICIES = Resource(
    FLEET_GROUP, FLEET_VERSION, "clusterfleetcleanuppolicies", "ClusterFleetCleanupPolicy", False
)
RUN_ANNOTATION = "kubefed.io/run-requested"
"""`UID/TOKEN`. With the policy's UID in it, a copy or a restored backup asks for nothing."""
HOST = "host"
"""What status and previews call the host."""


class ResourceDescription(Model):
    """The objects that a filter takes. Every field that is set must match."""

    kinds: list[str] | None = None
    """Kind, version/Kind or group/version/Kind."""
    name: str | None = None
    """The object's name. * and ? are wildcards."""
    names: list[str] | None = None
    """Names, of which one must match."""
    namespaces: list[str] | None = None
    """Namespaces, of which one must match."""
    annotations: dict[str, str] | None = None
    """Annotations that the object must have."""
    selector: LabelSelector | None = None
    """Selects by the object's labels."""
    namespace_selector: LabelSelector | None = None
    """Selects by the labels of the object's namespace."""
    operations: list[Literal["CREATE", "CONNECT", "UPDATE", "DELETE"]] | None = None
    """A field of Kyverno's, which is ignored."""


class ResourceFilter(Model):
    """One entry of `match` or `exclude`."""

    resources: ResourceDescription | None = None
    # What is refused is stored all the same. Pruned, it would leave a policy that deletes more.
    subjects: list[dict[str, Any]] | None = None
    """A field of Kyverno's, which is refused."""
    roles: list[str] | None = None
    """A field of Kyverno's, which is refused."""
    cluster_roles: list[str] | None = None
    """A field of Kyverno's, which is refused."""


class MatchResources(Model):
    """Filters, of which any or all must match."""

    any: Annotated[list[ResourceFilter], Field(max_length=64)] | None = None
    """Filters, of which one must match."""
    all: Annotated[list[ResourceFilter], Field(max_length=64)] | None = None
    """Filters that must all match."""


class Comparison(Model):
    """One condition: a key, an operator and a value."""

    key: Any = None
    """The left side, usually an expression in double braces."""
    operator: Literal[
        "Equals",
        "NotEquals",
        "AnyIn",
        "AllIn",
        "AnyNotIn",
        "AllNotIn",
        "GreaterThan",
        "GreaterThanOrEquals",
        "LessThan",
        "LessThanOrEquals",
        "DurationGreaterThan",
        "DurationGreaterThanOrEquals",
        "DurationLessThan",
        "DurationLessThanOrEquals",
    ]
    """How the sides are compared, such as Equals or GreaterThan."""
    value: Any = None
    """The right side."""
    message: str | None = None
    """A note for readers of the policy."""


class AnyAllConditions(Model):
    """Comparisons, of which all under `all` and one under `any` must hold."""

    any: list[Comparison] | None = None
    """Comparisons, of which one must hold."""
    all: list[Comparison] | None = None
    """Comparisons that must all hold."""


class ContextVariable(Model):
    """A context entry that is computed from a value or an expression."""

    value: Any = None
    """Any JSON."""
    jmes_path: str | None = None
    """An expression over value, or else over the other names."""
    default: Any = None
    """The result if the expression fails or gives null."""


class RequestData(Model):
    """One field of the body of a POST."""

    key: str
    """A field of the request's body."""
    value: Any
    """Its value."""


class ApiCall(Model):
    """A context entry that is read from the cluster's API."""

    url_path: str | None = None
    """The path to request from the API server."""
    method: Literal["GET", "POST"] = "GET"
    """POST is only for access reviews."""
    data: list[RequestData] | None = None
    """The body of a POST."""
    jmes_path: str | None = None
    """An expression that picks from the answer."""
    default: Any = None
    """Stands in for an answer of 404. Any other failure spares the object."""
    service: dict[str, Any] | None = None
    """A field of Kyverno's, which is refused."""


class GlobalReference(Model):
    """A context entry that a GlobalContextEntry defines."""

    name: str
    """A GlobalContextEntry on the host, or ENTRY.PROJECTION. Its call is made in each member."""
    jmes_path: str | None = None
    """An expression that picks from the answer."""


class ContextEntry(Model):
    """A named value that conditions can use."""

    name: str
    """The name by which expressions use the value."""
    variable: ContextVariable | None = None
    api_call: ApiCall | None = None
    global_reference: GlobalReference | None = None
    config_map: dict[str, Any] | None = None
    """A field of Kyverno's, which is refused."""
    image_registry: dict[str, Any] | None = None
    """A field of Kyverno's, which is refused."""


class PolicySpec(Model):
    """What to delete, where and when."""

    schedule: str
    """Five cron fields, in UTC."""
    match: MatchResources
    """The objects to consider."""
    exclude: MatchResources | None = None
    """The objects to spare."""
    conditions: AnyAllConditions | None = None
    context: Annotated[list[ContextEntry], Field(max_length=20)] | None = None
    """Named values that conditions can use."""
    deletion_propagation_policy: Literal["Orphan", "Background", "Foreground"] = "Background"
    """The default is Background, so that an object's dependents go too."""
    placement: PlacementSpec | None = None
    """The members to clean. In a namespace, its FederatedNamespace limits them."""
    host: bool = False
    """Clean the host, in place of members."""
    service_account_name: Subdomain = "default"
    """The account on the host whose rights limit the policy.

    It is in the policy's namespace, or else in the control plane's.
    """
    dry_run: bool = False
    """Count, and delete nothing."""
    suspend: bool = False
    """Do not run."""
    max_deletions: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """If more objects match in a member, none is deleted there. The default is 1000."""


class MemberRun(Model):
    """The result of a run in one cluster."""

    name: str
    """The name of the cluster."""
    state: Literal["Pending", "Retrying", "Done", "Skipped", "OverLimit", "Failed"] = "Pending"
    """How far the run has come there."""
    matched: int = 0
    """How many objects matched."""
    deleted: int = 0
    """How many objects were deleted."""
    failed: int = 0
    """Deletes that were refused."""
    spared: int = 0
    """Objects that could not be judged, or that changed before their delete."""
    message: str | None = None
    """What went wrong, if anything."""


class PolicyStatus(Model):
    """When the policy runs, and the results of its latest run."""

    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    """The generation that this status describes."""
    conditions: list[StatusCondition] | None = None
    """Ready, which says whether the policy can run and how it went."""
    runs: int = 0
    """How many runs have begun."""
    running_since: Time | None = None
    """Set until every member has been tried once."""
    last_execution_time: Time | None = None
    """When the last run that has tried every member began."""
    next_execution_time: Time | None = None
    """When the next run is due."""
    last_handled_request: str | None = None
    """The last request of `kubefedctl cleanup run` that was served."""
    clusters: list[MemberRun] | None = None
    """The result of the latest run in each cluster."""


def cleanup_crds() -> list[Json]:
    """Return the CRDs. They prune nothing, since a policy that loses a field deletes more."""
    return [_crd(POLICIES, "fcleanpol"), _crd(CLUSTER_POLICIES, "cfcleanpol")]


def _crd(resource: Resource, short_name: str) -> Json:
    fields = {
        "spec": _preserving(schema_of(PolicySpec)),
        "status": {**schema_of(PolicyStatus), "default": {}},
    }
    columns = [
        column("Schedule", ".spec.schedule"),
        column("Ready", condition_path(READY, "status")),
        column("Reason", condition_path(READY, "reason")),
        column("Last", ".status.lastExecutionTime", "date"),
        column("Next", ".status.nextExecutionTime"),
    ]
    crd = crd_of(resource, fields, [short_name], columns)
    # A field that is indented too little lands beside the spec.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"][PRESERVE_UNKNOWN_FIELDS] = True
    return crd


def _preserving(schema: Json) -> Json:
    """Return `schema`, made to keep unknown fields. Pruning starts again at each level."""
    if "items" in schema:
        return schema | {"items": _preserving(schema["items"])}
    if "properties" in schema:
        fields = {name: _preserving(child) for name, child in schema["properties"].items()}
        return schema | {"properties": fields, PRESERVE_UNKNOWN_FIELDS: True}
    return schema
