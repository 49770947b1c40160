"""FleetCleanupPolicy and ClusterFleetCleanupPolicy: Kyverno's spec, and where it runs."""

from typing import Annotated, Any, Literal

from pydantic import Field

from kubefed_py.api.crds import column, condition_path, crd_of, schema_of
from kubefed_py.api.federated import READY, Condition, Placement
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
PRESERVE_UNKNOWN_FIELDS = "x-kubernetes-preserve-unknown-fields"


class Resources(Model):
    kinds: list[str] | None = None
    """Kind, version/Kind or group/version/Kind."""
    name: str | None = None
    names: list[str] | None = None
    namespaces: list[str] | None = None
    annotations: dict[str, str] | None = None
    selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    operations: list[Literal["CREATE", "CONNECT", "UPDATE", "DELETE"]] | None = None
    """Ignored."""


class Filter(Model):
    resources: Resources | None = None
    # What is refused is stored all the same. Pruned, it would leave a policy that deletes more.
    subjects: list[dict[str, Any]] | None = None
    """Refused."""
    roles: list[str] | None = None
    """Refused."""
    cluster_roles: list[str] | None = None
    """Refused."""


class Filters(Model):
    any: Annotated[list[Filter], Field(max_length=64)] | None = None
    all: Annotated[list[Filter], Field(max_length=64)] | None = None


class Comparison(Model):
    key: Any = None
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
    value: Any = None
    message: str | None = None


class Conditions(Model):
    any: list[Comparison] | None = None
    all: list[Comparison] | None = None


class Variable(Model):
    value: Any = None
    jmes_path: str | None = None
    default: Any = None


class Datum(Model):
    key: str
    value: Any


class ApiCall(Model):
    url_path: str | None = None
    method: Literal["GET", "POST"] = "GET"
    """POST is only for access reviews."""
    data: list[Datum] | None = None
    jmes_path: str | None = None
    default: Any = None
    """Stands in for an answer of 404. Any other failure spares the object."""
    service: dict[str, Any] | None = None
    """Refused."""


class GlobalReference(Model):
    name: str
    """A GlobalContextEntry on the host, or ENTRY.PROJECTION. Its call is made in each member."""
    jmes_path: str | None = None


class ContextEntry(Model):
    name: str
    variable: Variable | None = None
    api_call: ApiCall | None = None
    global_reference: GlobalReference | None = None
    config_map: dict[str, Any] | None = None
    """Refused."""
    image_registry: dict[str, Any] | None = None
    """Refused."""


class PolicySpec(Model):
    schedule: str
    """Five cron fields, in UTC."""
    match: Filters
    exclude: Filters | None = None
    conditions: Conditions | None = None
    context: Annotated[list[ContextEntry], Field(max_length=20)] | None = None
    deletion_propagation_policy: Literal["Orphan", "Background", "Foreground"] = "Background"
    """The default is Background, so that an object's dependents go too."""
    placement: Placement | None = None
    """The members to clean. In a namespace, its FederatedNamespace limits them."""
    host: bool = False
    """Clean the host, in place of members."""
    service_account_name: Subdomain = "default"
    """Whose rights on the host bound the policy. It is in the policy's namespace, or else in the
    control plane's."""
    dry_run: bool = False
    """Count, and delete nothing."""
    suspend: bool = False
    max_deletions: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """If more objects match in a member, none is deleted there. The default is 1000."""


class MemberRun(Model):
    name: str
    state: Literal["Pending", "Retrying", "Done", "Skipped", "OverLimit", "Failed"] = "Pending"
    matched: int = 0
    deleted: int = 0
    failed: int = 0
    """Deletes that were refused."""
    spared: int = 0
    """Objects that could not be judged, or that changed before their delete."""
    message: str | None = None


class PolicyStatus(Model):
    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    conditions: list[Condition] | None = None
    runs: int = 0
    """How many runs have begun."""
    running_since: Time | None = None
    """Set until every member has been tried once."""
    last_execution_time: Time | None = None
    """When the last run that has tried every member began."""
    next_execution_time: Time | None = None
    last_handled_request: str | None = None
    clusters: list[MemberRun] | None = None
    """The latest run."""


def cleanup_crds() -> list[Json]:
    """Return the CRDs. They prune nothing, since a policy that loses a field deletes more."""
    crds = [
        crd_of(
            resource,
            {
                "spec": _preserving(schema_of(PolicySpec)),
                "status": {**schema_of(PolicyStatus), "default": {}},
            },
            [short_name],
            [
                column("Schedule", ".spec.schedule"),
                column("Ready", condition_path(READY, "status")),
                column("Reason", condition_path(READY, "reason")),
                column("Last", ".status.lastExecutionTime", "date"),
                column("Next", ".status.nextExecutionTime"),
            ],
        )
        for resource, short_name in ((POLICIES, "fcleanpol"), (CLUSTER_POLICIES, "cfcleanpol"))
    ]
    for crd in crds:  # a field that is indented too little lands beside the spec
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"][PRESERVE_UNKNOWN_FIELDS] = True
    return crds


def _preserving(schema: Json) -> Json:
    """Return `schema`, made to keep unknown fields. Pruning starts again at each level."""
    if "items" in schema:
        return schema | {"items": _preserving(schema["items"])}
    if "properties" in schema:
        fields = {name: _preserving(child) for name, child in schema["properties"].items()}
        return schema | {"properties": fields, PRESERVE_UNKNOWN_FIELDS: True}
    return schema
