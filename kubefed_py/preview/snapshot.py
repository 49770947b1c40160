"""All that plans depend on, at one moment, for commands that have no watches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import SCHEDULER_PREFERENCES, ConfigSpec
from kubefed_py.api.model import Problem
from kubefed_py.api.typeconfig import FederatedType, why_idle
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.features.choice.choosing import stuck_warnings
from kubefed_py.features.choice.delivered import is_implicit
from kubefed_py.features.choice.following import Following, why_broken
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.holdback import RolloutAdjustment, RolloutSnapshot
from kubefed_py.features.rollout.waves import Strategy, Wave
from kubefed_py.features.scheduling.allotment import MemberReplicas, allot
from kubefed_py.features.scheduling.preference import Preference, ReplicaSchedule, candidates
from kubefed_py.features.sources import eligibility
from kubefed_py.features.sources.adjustment import SourceAdjustment
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.objects import Json, Key
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Apply, Plan
from kubefed_py.plan.namespaces import NamespacePlacement, read_namespace_placement
from kubefed_py.plan.placement import Fleet, Leader, Member, Placement
from kubefed_py.plan.planner import Adjustment, filled, plan, selecting
from kubefed_py.plan.revisions import Revision
from kubefed_py.plan.sources import SOURCE_TYPES, Source
from kubefed_py.preview.choices import StoredGroups
from kubefed_py.status.availability import Availability, outage_is_ours

ObjectId = tuple[FederatedType, Key]
"""A federated object's type and key."""
TypeInNamespace = tuple[FederatedType, str]
"""A type's objects in one namespace, or in all if that is empty."""
SourceId = tuple[str, Key]
"""The name of a source's type, and its key."""
SUSPENDED = "waits while spec.suspend is true"


class Planned(NamedTuple):
    """A federated object, the inputs to its plan, and the plan."""

    kind: FederatedType
    obj: FederatedObject
    namespace_placement: NamespacePlacement
    schedule: ReplicaSchedule | None
    rollout: RolloutSnapshot | None
    """How far the object's rollout has come, if it has one."""
    plan: Plan
    """What the controller acts on now. `plan.wanted` gives every member the newest revision."""
    schedule_warnings: tuple[Problem, ...] = ()
    """What the object's preference would report in its status."""
    adjustments: Sequence[Adjustment] = ()
    stuck: Mapping[str, str] = {}
    """Why each member that its choice should leave stays chosen."""

    @property
    def revision(self) -> Revision | Condition:
        """The newest revision with its source's values, or why that cannot be had."""
        given = self.obj.revision
        return filled(self.adjustments, given) if isinstance(given, Revision) else given

    @property
    def warnings(self) -> tuple[Problem, ...]:
        """What is amiss with the newest revision, its placement and its schedule."""
        stuck = map(Problem, stuck_warnings(self.stuck))
        return (*self.plan.wanted.warnings, *self.schedule_warnings, *stuck)

    @property
    def is_published(self) -> bool:
        """Whether the newest release of the object's rollout has this revision."""
        newest = releases.newest(self.rollout.status) if self.rollout else None
        revision, name = self.obj.rollout_revision, releases.reference(self.kind, self.obj.key)
        return bool(revision and newest and newest.objects.get(name) == revision.digest)

    def wave_of(self, member: str) -> Wave | None:
        """Return the member's wave in the object's rollout, if it has one."""
        obj, rollout = self.obj, self.rollout
        if obj.rollout_revision is None or rollout is None:
            return None
        spec = rollout.status.strategy if obj.rollout_revision.released_by else obj.order.rollout
        return Strategy.read(spec).wave_of(self.plan.fleet[member]) if spec else None

    def release_of(self, member: str) -> int | None:
        """Return the number of the release that a rollout gives the member now."""
        release = self.rollout.members.get(member) if self.rollout else None
        return release.number if release else None

    def delays(self, wave: Wave | None) -> Iterator[str]:
        """Yield what a change waits for, each as a phrase that follows "a change"."""
        order = self.obj.order
        if order.suspended:
            yield SUSPENDED
        if wave:
            yield with_wave(wave)
        if needed := some_of(map(str, order.depends_on)):
            yield f"needs {needed} to be healthy in the member first"


def with_wave(wave: Wave) -> str:
    """Return the phrase for a change that waits for this wave."""
    return f"goes out with wave {wave.name}{', once that is approved' if wave.is_manual else ''}"


@dataclass(frozen=True)
class HostSnapshot:
    """A host's settings, members and objects: as stored, or as some files would leave them."""

    config: ConfigSpec
    types: list[FederatedType]
    clusters: Mapping[str, Json] = field(default_factory=dict)
    objects: Mapping[FederatedType, Mapping[Key, Json]] = field(default_factory=dict)
    preferences: Mapping[Key, Json] = field(default_factory=dict)
    system_namespace: str = names.SYSTEM_NAMESPACE
    offline: bool = False
    """No host was asked, so a FederatedNamespace that is not here may still exist."""
    rollouts: Mapping[Key, RolloutSnapshot] = field(default_factory=dict)
    """How far the objects' rollouts have come, by the key of the FleetRollout."""
    has_rollouts: bool = False
    """Whether `rollouts` was read. If not, no rollout holds a plan back."""
    sources: Mapping[SourceId, Source | Condition] = field(default_factory=dict)
    """What `spec.templateFrom` may name. Any other is missing."""

    @cached_property
    def fleet(self) -> Fleet:
        return {name: Member.of(name, self.clusters[name]) for name in sorted(self.clusters)}

    @cached_property
    def availability(self) -> Mapping[str, Availability]:
        return {name: Availability.of(cluster) for name, cluster in self.clusters.items()}

    @cached_property
    def _outage_is_ours(self) -> bool:
        return outage_is_ours([each.ready for each in self.availability.values()])

    @cached_property
    def groups(self) -> StoredGroups:
        return StoredGroups(
            self.objects,
            self.fleet,
            self.availability,
            self.preferences,
            self.system_namespace,
            self._limit_on_choices,
        )

    @cached_property
    def namespace_type(self) -> FederatedType | None:
        return next((kind for kind in self.types if kind.is_namespace), None)

    @property
    def served_namespace(self) -> str:
        return self.config.served_namespace(self.system_namespace)

    def members(self, only: Collection[str] = ()) -> list[str]:
        """Return the names of all members, or of those in `only`, which must exist."""
        for name in only:
            if name not in self.fleet:
                known = ", ".join(self.fleet) or "none"
                raise KubeFedError(f"no member is named {name!r}; the members are: {known}")
        return [name for name in self.fleet if not only or name in only]

    def why_idle(self, kind: FederatedType, key: Key | None = None) -> str | None:
        """Return why the controller would not act on this type, or on this object of it."""
        served = self.served_namespace
        if served and key and key.namespace != served:
            return f"the control plane serves only what is in namespace {served}"
        return why_idle(kind, self.config, has_namespaces_type=self.namespace_type is not None)

    def federated_namespace(self, name: str) -> Json | None:
        kind = self.namespace_type
        return self.objects.get(kind, {}).get(Key(name, name)) if kind else None

    def preference(self, kind: FederatedType, key: Key) -> Preference | None:
        """Return the ReplicaSchedulingPreference that drives this object, if any."""
        if key not in self.preferences or not self.config.enables(SCHEDULER_PREFERENCES):
            return None
        preference = Preference.read(self.preferences[key])
        drives = kind.target.namespaced and preference.schedule(kind.federated.kind)
        return preference if drives else None

    def plan(self, kind: FederatedType, key: Key, live: Mapping[str, int] | None = None) -> Planned:
        """Return the object's plan, as the controller would make it.

        `live` has the replicas that run in members, from which a first schedule starts.
        """
        obj = FederatedObject.read(kind, self.objects[kind][key])
        namespace_placement = self._namespace_placement(kind, key)
        decision = self.groups.decision(
            kind, obj, None if kind.is_namespace else namespace_placement
        )
        if decision and isinstance(obj.placement, Placement):
            obj = replace(obj, placement=replace(obj.placement, choice=decision.choice))
        if kind.is_namespace and is_implicit(self.objects[kind][key]):
            obj = replace(obj, placement=self._limit(key.namespace) or obj.placement)
        record = releases.rollout_of(kind, obj, self.system_namespace)
        rollout = self.rollouts.get(record, RolloutSnapshot(record)) if record else None
        if idle := self.why_idle(kind, key):
            ignored = Plan({}, warnings=(Problem(f"is ignored: {idle}"),))
            return Planned(kind, obj, namespace_placement, None, rollout, ignored)
        adjustments: list[Adjustment] = [self._following(obj, obj.leader)] if obj.leader else []
        followed = selecting(adjustments, obj)
        schedule, warnings = self._schedule(kind, followed, namespace_placement, live or {})
        if schedule:
            adjustments.append(schedule)
        if self.has_rollouts:
            adjustments.append(RolloutAdjustment(rollout))
        if kind.name in SOURCE_TYPES:
            adjustments.append(self._sources_in(kind, key.namespace))
        made = plan(
            kind,
            obj,
            namespace_placement,
            self.fleet,
            system_namespace=self.system_namespace,
            adjustments=adjustments,
        )
        said = {each.message for each in made.wanted.warnings}
        warnings = tuple(each for each in warnings if each.message not in said)
        if any(isinstance(i, Apply) and i.copy.revision.source for i in made.selected.values()):
            obj = replace(obj, sensitive=True)  # it may be only an earlier release that has one
        stuck = decision.stuck if decision else {}
        return Planned(
            kind, obj, namespace_placement, schedule, rollout, made, warnings, adjustments, stuck
        )

    def barred_by(self, delivery: str, member: str) -> str | None:
        """Return a namespace that keeps a delivery from choosing the member."""
        placed, _ = self.groups.of_delivery(delivery)
        return placed.barred_by(member, self.fleet) if placed else None

    def _following(self, obj: FederatedObject, leader: Leader) -> Following:
        """Return the leader's members, as they are once it has left any others."""
        find = partial(self.groups.find, obj.key.namespace)
        if broken := why_broken(leader, lambda each: (it := find(each)) and it.obj):
            return Following(broken)
        found = find(leader)
        assert found
        planned = self.plan(found.kind, found.obj.key)
        return Following.of(leader, planned.obj, planned.plan)

    def _sources_in(self, kind: FederatedType, namespace: str) -> SourceAdjustment:
        sources = {
            key.name: found
            for (type_name, key), found in self.sources.items()
            if (type_name, key.namespace) == (kind.name, namespace)
        }
        if (kind.name, namespace) == (SECRETS.name, self.system_namespace):
            for key in map(eligibility.credentials_of, self.clusters.values()):
                sources[key.name] = eligibility.holds_credentials(SECRETS, key)
        return SourceAdjustment(sources)

    def _namespace_placement(self, kind: FederatedType, key: Key) -> NamespacePlacement:
        return self._limit(key.namespace) if kind.target.namespaced else None

    def _limit_on_choices(self, namespace: str) -> NamespacePlacement:
        stored = self.federated_namespace(namespace)
        return self._limit(namespace) if stored and not is_implicit(stored) else None

    def _limit(self, name: str) -> NamespacePlacement:
        """Return what a namespace allows, once the choices that bear on it have been made."""
        stored = self.federated_namespace(name)
        required = not (self.offline or self.served_namespace)
        limit = read_namespace_placement(name, stored, required=required)
        if stored and is_implicit(stored) and isinstance(limit, Placement):
            return replace(
                limit, names=frozenset(self.groups.chosen_in(name)).union(limit.names or ())
            )
        if stored and self.namespace_type and isinstance(limit, Placement) and limit.count:
            namespace = FederatedObject.read(self.namespace_type, stored)
            decision = self.groups.decision(self.namespace_type, namespace, None)
            return replace(limit, choice=decision.choice) if decision else limit
        return limit

    def _schedule(
        self,
        kind: FederatedType,
        obj: FederatedObject,
        namespace_placement: NamespacePlacement,
        live: Mapping[str, int],
    ) -> tuple[ReplicaSchedule | None, tuple[Problem, ...]]:
        """Return the stored schedule if it is current, or else the next, and its warnings."""
        preference = self.preference(kind, obj.key)
        if preference is None:
            return None, ()
        stored = preference.schedule(kind.federated.kind)
        is_retargeted = preference.target_kind != kind.federated.kind
        if is_retargeted or self._is_current(preference, obj, namespace_placement):
            delays = (each.message for each in preference.status.conditions or () if each.message)
            return stored, tuple(map(Problem, (*(preference.status.warnings or ()), *delays)))
        facts = {name: self._facts(name, preference, obj, live.get(name)) for name in self.fleet}
        result = allot(
            preference, obj, namespace_placement, self.fleet, facts, self.config.controller_duration
        )
        if isinstance(result, Condition):
            return stored, (result.problem,)
        replicas = {share.name: share.target for share in result.shares}
        # Without a move, a delay rests on what members made of the shares that they had before.
        is_move = any(share.target_replicas is not None for share in result.shares)
        delay = [result.delay.problem] if result.delay and is_move else []
        return stored and replace(stored, replicas=replicas), (*result.warnings, *delay)

    def _is_current(
        self, preference: Preference, obj: FederatedObject, namespace_placement: NamespacePlacement
    ) -> bool:
        """Whether the stored schedule was made for this spec and these members, as cordoned."""
        shares, observed = preference.shares, preference.status.observed_generation
        if shares is None or observed != preference.generation:
            return False
        cordons = {name: self.availability[name].cordon for name in shares if name in self.fleet}
        if any(
            c != (bool(shares[n].cordoned), bool(shares[n].draining)) for n, c in cordons.items()
        ):
            return False
        if isinstance(preference.spec, Condition) or isinstance(namespace_placement, Condition):
            return False
        members = candidates(obj, namespace_placement, self.fleet, intersects=preference.intersects)
        return not isinstance(members, Condition) and shares.keys() == {m.name for m in members}

    def _facts(
        self, member: str, preference: Preference, obj: FederatedObject, replicas: int | None
    ) -> MemberReplicas:
        """Return the member as the last schedule found it. One never probed counts as ready."""
        state = self.availability[member]
        facts = MemberReplicas(
            cordon=state.cordon,
            writable=state.restriction is None,
            replicas=replicas,
            measured=False,
            running=obj.reported(member).get("readyReplicas"),
        )
        if share := (preference.shares or {}).get(member):
            return replace(facts, ready=not share.unavailable)
        is_dead = not (state.ready or self._outage_is_ours)
        return replace(facts, ready=state.ready, dead_for=float("inf") if is_dead else None)
