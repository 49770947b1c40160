"""A ReplicaSchedulingPreference, and what it means for the object that it drives."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from kubefed_py.api.codes import Code, Reason
from kubefed_py.api.conditions import Condition, new_condition
from kubefed_py.api.model import InvalidError, Problem
from kubefed_py.api.scheduling import SCHEDULED, PreferenceSpec, PreferenceStatus, Share
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Hold, Plan, Remove, spared
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Fleet, Member, Placement
from kubefed_py.plan.planner import Adjustment, plan_for, render_copies
from kubefed_py.plan.revisions import Revision
from kubefed_py.redact import publishable

_BAD_CHOICE = Reason.CHOOSE_MEMBERS_FAILED


@dataclass(frozen=True)
class ReplicaSchedule(Adjustment):
    """The shares that replace an object's placement. Counts are stored; members are live."""

    intersects: bool
    replicas: Mapping[str, int] | None
    """None until there are first shares."""
    spec: PreferenceSpec | None = None
    """The preference's, if it is valid and has weights."""

    def unwanted(self, fleet: Fleet) -> Iterable[str]:
        return [name for name in fleet if not self.spec.asks_for(name)] if self.spec else ()

    def place(
        self,
        obj: FederatedObject,
        namespace_placement: NamespacePlacement,
        fleet: Fleet,
        previous: Plan | None,
    ) -> Plan | None:
        if isinstance(namespace_placement, Condition):
            return Plan(fleet, failure=namespace_placement)
        if namespace_placement and namespace_placement.is_blank:
            return None
        if isinstance(obj.revision, Revision) and not obj.revision.scales:
            return None
        if obj.is_emptied:
            return None  # its delivery prunes it, which must not send it to every member
        members = candidates(obj, namespace_placement, fleet, intersects=self.intersects)
        if isinstance(members, Condition):
            return Plan(fleet, failure=members, warnings=tuple(overruled(obj, ())))
        counts = self.replicas or {}
        see = f"see the status of ReplicaSchedulingPreference {obj.key.name}"
        waits = Hold(Condition(Code.PENDING, f"waits for its share; {see}"))
        counted = [member for member in members if member.name in counts]
        selected = render_copies(obj, obj.revision, counted, counts, previous)
        selected |= {member.name: waits for member in members if member.name not in counts}
        made = plan_for(obj, fleet, selected, list(overruled(obj, members)))
        made = replace(made, replicas=counts)
        is_leaving = any(counts[name] for name in counts.keys() & fleet.keys() - selected.keys())
        if is_leaving and isinstance(made.others, Remove):
            why = f"keeps its copy until the replicas are ready elsewhere; {see}"
            return replace(made, others=spared(why))
        return made


@dataclass(frozen=True, slots=True)
class Preference:
    """A ReplicaSchedulingPreference, read once. It can be read even if it is invalid."""

    key: Key
    uid: str
    generation: int
    spec: PreferenceSpec | Condition
    """A Condition says why it is invalid. The next two fields are read even then."""
    target_kind: str
    intersects: bool
    status: PreferenceStatus

    @classmethod
    def read(cls, obj: Json) -> "Preference":
        spec: PreferenceSpec | Condition
        try:
            spec = PreferenceSpec.parse(obj.get("spec"))
        except InvalidError as error:
            spec = Condition.of("InvalidPreference", Problem.of(error))
        try:
            status = PreferenceStatus.parse(obj.get("status") or {})
        except InvalidError:
            status = PreferenceStatus()
        metadata = obj["metadata"]
        return cls(
            Key.of(obj),
            metadata.get("uid", ""),
            metadata.get("generation", 0),
            spec,
            str(dig(obj, "spec", "targetKind")),
            dig(obj, "spec", "intersectWithClusterSelector") is True,
            status,
        )

    @property
    def shares(self) -> dict[str, Share] | None:
        """The last shares by member, if they were made for the present target."""
        if self.status.target_kind != self.target_kind or self.status.clusters is None:
            return None
        return {share.name: share for share in self.status.clusters}

    @property
    def is_scheduled(self) -> bool:
        """Whether status says that this generation's shares are met."""
        holds = any(each.status == "True" for each in self.status.conditions or [])
        return holds and self.status.observed_generation == self.generation

    def schedule(self, kind: str) -> ReplicaSchedule | None:
        """Return the schedule of the object of this Federated* kind, if this drives it."""
        spec = self.spec if isinstance(self.spec, PreferenceSpec) and self.spec.clusters else None
        # Shares outlive a mistyped targetKind, which would otherwise reshuffle the workload.
        if self.status.target_kind == kind and self.status.clusters is not None:
            replicas = {share.name: share.replicas for share in self.status.clusters}
            return ReplicaSchedule(self.intersects, replicas, spec)
        return ReplicaSchedule(self.intersects, None, spec) if self.target_kind == kind else None

    def planned(
        self, shares: list[Share], warnings: list[Problem], delay: Condition | None, now: datetime
    ) -> PreferenceStatus:
        """Return the status with new shares. `delay` says why they are not met yet."""
        plan = {"targetKind": self.target_kind, "clusters": [each.to_json() for each in shares]}
        noted = {"warnings": [publishable(each.message) for each in warnings]} if warnings else {}
        return self._status(delay, plan | noted, now)

    def refused(self, cause: Condition, now: datetime) -> PreferenceStatus:
        """Return the status when no new shares can be made. The last ones stay in force."""
        kept = {k: v for k, v in self.status.to_json().items() if k in ("targetKind", "clusters")}
        return self._status(cause, kept, now)

    def _status(self, unmet: Condition | None, fields: Json, now: datetime) -> PreferenceStatus:
        condition = new_condition(
            self.status.to_json(),
            SCHEDULED,
            unmet is None,
            unmet.reason if unmet else None,
            unmet.message if unmet else None,
            now=now,
            generation=self.generation,
        )
        return PreferenceStatus.parse(
            {"observedGeneration": self.generation, "conditions": [condition], **fields}
        )


def schedule_of(preference: Json | None, kind: FederatedType) -> ReplicaSchedule | None:
    """Return the schedule that a stored preference gives its object of this type."""
    return Preference.read(preference).schedule(kind.federated.kind) if preference else None


def shares_of(preference: Json | None, kind: FederatedType) -> Mapping[str, int] | None:
    """Return the replicas by member that a stored preference gives its object of this type."""
    schedule = schedule_of(preference, kind)
    return schedule.replicas if schedule else None


def candidates(
    obj: FederatedObject, namespace_placement: Placement | None, fleet: Fleet, *, intersects: bool
) -> list[Member] | Condition:
    """Return the members that a preference shares replicas among, or why there are none.

    The list is never empty, which would delete every copy.
    """
    members = [
        member
        for member in fleet.values()
        if namespace_placement is None or namespace_placement.keeps(member)
    ]
    own = obj.placement if isinstance(obj.placement, Placement) else Placement()
    if isinstance(revision := obj.revision, Revision) and revision.rendered_for:
        # A chart is rendered only for the members that its own placement takes.
        made = (m for m in members if not revision.omits(m.name))
        members = [m for m in made if own.takes(m) or not revision.awaits_render(m.name)]
        if not members:
            why = "spec.renderedFor: leaves no member to share replicas among"
            return Condition(Reason.COMPUTE_PLACEMENT_FAILED, f"{why}, so copies stay as they are")
    if isinstance(obj.placement, Condition) and obj.placement.reason == _BAD_CHOICE:
        return obj.placement
    if own.chooses:
        cause, members = "no member is chosen", [m for m in members if own.keeps(m)]
    elif not intersects:
        cause = "the namespace is placed on no member"
    elif isinstance(obj.placement, Condition):
        return obj.placement
    else:
        cause = (
            "no member matches the clusterSelector of both the object and its FederatedNamespace"
        )
        for placement in filter(None, (obj.placement, namespace_placement)):
            members = [
                m for m in members if placement.selector and placement.selector.matches(m.labels)
            ]
    message = f"ReplicaSchedulingPreference {obj.key.name}: {cause}, so copies stay as they are"
    return members or Condition(Reason.COMPUTE_PLACEMENT_FAILED, message)


def overruled(obj: FederatedObject, members: Iterable[Member]) -> Iterator[Problem]:
    """Yield a warning for each part of the object's spec that the preference overrules."""
    subject, placement = f"ReplicaSchedulingPreference {obj.key.name}", obj.placement
    if isinstance(placement, Placement) and not placement.is_blank:
        beyond = sorted(member.name for member in members if not placement.takes(member))
        if beyond:
            yield Problem(
                f"{subject} places copies in {some_of(beyond)}, which spec.placement leaves out; "
                "widen that, or use a clusterSelector and set intersectWithClusterSelector"
            )
    if isinstance(obj.revision, Revision) and obj.revision.retains_replicas:
        yield Problem(
            f"{subject} overrules spec.retainReplicas, and undoes any scaling in a member; "
            "unset retainReplicas, or delete the preference"
        )
