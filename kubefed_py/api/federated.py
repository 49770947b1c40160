"""The spec and status that every Federated* kind shares, and FederatedServiceStatus."""

from typing import Annotated, Any, Literal

from pydantic import Field

from kubefed_py.api import names
from kubefed_py.api.model import Count, Duration, Model, Subdomain, Time
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.selectors import LabelSelector
from kubefed_py.api.typeconfig import HealthExpressions
from kubefed_py.objects import Json, Resource, dig

PROPAGATION = "Propagation"
READY = "Ready"
STALLED = "Stalled"
MOST_DEPENDENCIES = 1000
MOST_IGNORED_FIELDS = 100
MOST_IMAGES = 100

SERVICE_STATUSES = Resource(
    names.CORE_GROUP, "v1alpha1", "federatedservicestatuses", "FederatedServiceStatus"
)


class ClusterName(Model):
    """A member, by the name of its KubeFedCluster."""

    name: str
    """The name of a KubeFedCluster."""


class SameAs(Model):
    """A federated object in the same namespace."""

    kind: str
    """A Federated* kind, such as FederatedDeployment."""
    name: str
    """The name of that object, in the same namespace."""


class PlacementSpec(Model):
    """Which members get a copy."""

    clusters: list[ClusterName] | None = None
    """Members by name. If present it alone decides, and an empty list removes every copy."""
    cluster_selector: LabelSelector | None = None
    """Members by the labels of their KubeFedCluster. An empty selector takes all."""
    count: Count | None = None
    """How many of the selected members get a copy. With no list or selector, any may be chosen."""
    spread_by: str | None = None
    """With count: a label of members. The chosen ones are spread evenly over its values."""
    failover_after: Duration | None = None
    """With count: replace a member that has been dead this long. The default is never."""
    same_as: SameAs | None = None
    """In place of all other fields: go wherever this federated object goes."""


class PatchOperation(Model):
    """One JSON Patch operation on the template."""

    op: Literal["", "add", "remove", "replace"] | None = None
    """The default is replace, which also adds a missing key."""
    path: str
    """A JSON Pointer into the template. A step into a list is an index, or like name=web."""
    value: Any = None
    """The value to set, which may be any JSON."""
    value_template: str | None = None
    """In place of value: text with ${cluster.name}, ${cluster.labels.KEY} or ${cluster.values.KEY}.

    A value that stands alone keeps its type. $$ is a $.
    """


class ImageOverride(Model):
    """A change to one image, in every container. Each field may hold ${cluster...} variables."""

    name: Annotated[str, Field(min_length=1)]
    """The image to change, such as nginx, or * for all."""
    new_name: str | None = None
    """Its new name. With the name *, a mirror that replaces each image's registry."""
    new_tag: str | None = None
    """Its new tag. Any digest is dropped."""
    digest: str | None = None
    """Its new digest, such as sha256:... The tag is dropped, unless newTag is given too."""


class Override(Model):
    """Changes to the template for some members."""

    cluster_name: str | None = None
    """The member that this entry applies to."""
    cluster_selector: LabelSelector | None = None
    """In place of clusterName. Such entries apply in order, before the one that names a member."""
    cluster_overrides: list[PatchOperation] | None = None
    """Changes to the template, applied in order as one JSON Patch."""
    images: Annotated[list[ImageOverride], Field(max_length=MOST_IMAGES)] | None = None
    """Changes to images, applied in order after the clusterOverrides of all entries."""


class Dependency(Model):
    """A federated object in the same namespace, or in the same batch."""

    kind: str
    """A Federated* kind, such as FederatedJob."""
    name: str
    """The name of that object."""
    namespace: str | None = None
    """Its namespace, or empty if it is cluster-scoped. This is allowed only with spec.batch."""
    wait_for: Literal["Ready", "Propagation"] | None = None
    """The default is Ready: its copy is healthy. With Propagation, it need only be written."""


class Batch(Model):
    """Objects that are written together, as by one build of a chart."""

    id: str
    """Identifies one build of a chart. A dependency counts only once it has the same id."""
    namespaces: list[str] | None = None
    """The namespaces from which objects of the batch may depend on this one."""


class TemplateSource(Model):
    """A Secret or ConfigMap on the host, in the same namespace."""

    name: Subdomain
    """The name of an object in this namespace that is labelled kubefed.io/source=true."""


class RenderedFor(Model):
    """The members that a chart was rendered for. Any other member waits."""

    present: list[str]
    """The members for which the chart made this object."""
    absent: list[str] | None = None
    """The members for which the chart did not make it. They get no copy."""


class FederatedSpec(Model):
    """A template, the members that get a copy of it, and how their copies differ."""

    template: dict[str, Any] | None = None
    """The object that members receive, without its name, namespace and kind."""
    template_from: TemplateSource | None = None
    """Only for Secrets and ConfigMaps: the host's object whose data and type the copies follow."""
    placement: PlacementSpec | None = None
    """Which members receive it. Without one, existing copies are left as they are."""
    overrides: list[Override] | None = None
    """How the copy differs in each member."""
    rendered_for: RenderedFor | None = None
    """Set by a FleetHelmRelease. Only members that it lists as present get a copy."""
    retain_replicas: bool | None = None
    """Leave the replica count to each member. Only kinds that have replicas have this field."""
    ignore_fields: Annotated[list[str], Field(max_length=MOST_IGNORED_FIELDS)] | None = None
    """Fields that are the member's once a copy exists, such as /spec/containers/name=web/env."""
    health: HealthExpressions | None = None
    """How to judge the health of this object's copies, in place of its type's rules."""
    suspend: bool | None = None
    """Write nothing to members, and keep reporting."""
    depends_on: Annotated[list[Dependency], Field(max_length=MOST_DEPENDENCIES)] | None = None
    """A member's copy changes only while these objects are healthy there."""
    batch: Batch | None = None
    """Ties together the objects of one build. A FleetHelmRelease sets it if its chart has hooks."""
    rollout: RolloutSpec | None = None
    """Change members wave by wave, and stop at the first failure."""


class StatusCondition(Model):
    """One aspect of an object's state."""

    type: str
    """What the condition is about, such as Ready."""
    status: str
    """True, False or Unknown."""
    reason: str | None = None
    """The cause, as one word for programs."""
    message: str | None = None
    """The cause, for people."""
    observed_generation: int | None = None
    """The generation that the condition describes."""
    last_transition_time: Time | None = None
    """When the status last changed."""
    last_update_time: Time | None = None
    """When the condition was last written."""


class LossStatus(Model):
    """What would be deleted along with a copy."""

    objects: list[str] | None = None
    """Their kinds and names, data first. Past a limit they are only counted."""
    total: int
    """How many objects would go."""
    data: int | None = None
    """How many of them are data."""
    newest: str | None = None
    """When the latest of them was created."""
    unlisted: list[str] | None = None
    """The types that could not be listed."""


class OlderRevisionStatus(Model):
    """The health of the copy that a member keeps while it waits for a rollout, or after an undo."""

    health: str | None = None
    """Healthy, Progressing or Failed."""
    reason: str | None = None
    """Why that copy is not healthy, as one word for programs."""
    message: str | None = None
    """Why that copy is not healthy, for people."""


class MemberStatus(Model):
    """How far one member is with its copy."""

    name: str
    """The name of the member."""
    status: str | None = None
    """What is wrong. Absent when the member holds the right copy."""
    health: str | None = None
    """Healthy, Progressing or Failed."""
    reason: str | None = None
    """Why the right copy is not healthy, or why its removal is held."""
    message: str | None = None
    """What is wrong, for people."""
    loss: LossStatus | None = None
    """What would go with a copy whose removal is held."""
    older_revision: OlderRevisionStatus | None = None
    ready_replicas: int | None = None
    """How many of the copy's replicas are ready."""
    desired_replicas: int | None = None
    """How many replicas the copy asks for."""
    remote_status: dict[str, Any] | None = None
    """The copy's own status, if the type collects it."""


class FederatedStatus(Model):
    """The state of each member's copy, and conditions that sum them up."""

    # Without this default, tools would take an object that has no status yet for done.
    observed_generation: Annotated[int, Field(json_schema_extra={"x-default": -1})] = -1
    """The generation that this status describes."""
    observed_source_version: str | None = None
    """The resourceVersion of the object in spec.templateFrom that this status is about."""
    target_name: str | None = None
    """The name of the copies, if the object's own name could be derived from another."""
    conditions: list[StatusCondition] | None = None
    """Propagation, Ready and Stalled, which sum up all members."""
    clusters: list[MemberStatus] | None = None
    """The state of the copy in each member."""
    warnings: list[str] | None = None
    """What was ignored in order to propagate the object."""


class DeleteOptions(Model):
    """The part of `kubefed.io/deleteoption` that is passed to members."""

    grace_period_seconds: Annotated[int, Field(ge=0)] | None = None
    propagation_policy: Literal["Orphan", "Background", "Foreground"] | None = None
    preconditions: dict[Literal["uid", "resourceVersion"], str] | None = None


def is_sensitive(obj: Json | None) -> bool:
    """Whether a federated object of any kind is marked as holding a secret value."""
    return bool(dig(obj, "metadata", "annotations", names.SENSITIVE_ANNOTATION) == "true")


class ServiceInMember(Model):
    """A Service's status in one member."""

    cluster_name: str
    """The name of the member."""
    status: dict[str, Any]
    """The status of the Service there."""
