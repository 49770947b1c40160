"""Stores a choice of members on each object with a `count`, and places those with `sameAs`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import CANNOT_LEAVE
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, FederatedType
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.host import Host
from kubefed_py.controllers.propagation import Propagator
from kubefed_py.controllers.types import TypeController
from kubefed_py.errors import some_of
from kubefed_py.features.choice.choosing import Chooser, stuck_warnings
from kubefed_py.features.choice.following import Following, why_broken
from kubefed_py.features.choice.group import Group, Part
from kubefed_py.features.choice.searching import CopySearch
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.metadata import annotate
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.objects import Key, Resource
from kubefed_py.plan.choices import why_unknown
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Plan
from kubefed_py.plan.placement import Fleet, Leader, Placement
from kubefed_py.status.health import Health

# A namespace that moves changes with each of its copies, and is looked at as a whole.
_REST = 0.1


class _Id(NamedTuple):
    """A federated object, by the name of its type."""

    type_name: str
    key: Key


class _Found(NamedTuple):
    propagator: Propagator
    obj: FederatedObject

    @property
    def id(self) -> _Id:
        return _Id(self.propagator.kind.name, self.obj.key)


class _Followed(NamedTuple):
    """A leader's members, and what they were worked out from."""

    obj: FederatedObject
    plan: Plan
    following: Following


_LeaderId = tuple[str, Key]
"""A Federated* kind and a key. Such an object need not exist."""


class Choices(Feature):
    """Keeps each stored choice in step with its placement and with the members."""

    def __init__(self, host: Host, registry: MemberRegistry, types: TypeController) -> None:
        self._host = host
        self._registry = registry
        self._types = types
        self._counted: dict[_Id, tuple[str, ...]] = {}
        """The objects with a `count`, each with the warnings for its status."""
        self._searches: dict[_Id, CopySearch] = {}
        self._leaders: dict[_Id, _LeaderId] = {}
        self._followers: dict[_LeaderId, dict[_Id, Following | None]] = defaultdict(dict)
        """The objects with `sameAs`, each with what it was last planned for."""
        self._followed: dict[_LeaderId, dict[Leader, _Followed]] = defaultdict(dict)
        self._surveyed: tuple[Fleet, int] = {}, 0
        self._queue: WorkQueue[_Id] = WorkQueue(
            "choice", self._reconcile, workers=8, tenant_of=lambda i: i.key.namespace, rest=_REST
        )
        self._surveys: WorkQueue[None] = WorkQueue(
            "choice/members", self._survey, workers=1, rest=_REST
        )

    async def run(self) -> None:
        with closing(self._queue), closing(self._surveys):
            await asyncio.Event().wait()

    def adjustment(self, kind: FederatedType, obj: FederatedObject) -> Following | None:
        if (leader := obj.leader) is None:
            return None
        find = partial(self._find, obj.key.namespace)
        if broken := why_broken(leader, lambda each: (it := find(each)) and it.obj):
            return Following(broken if self._types.started.complete else None)
        found = find(leader)
        assert found
        plans = found.propagator.plans
        plan = plans.replan(found.obj).plan
        if not (found.propagator.store.current and (plan.wanted.reports or found.obj.terminating)):
            return Following(None)
        # Every member asks, and each new answer takes a pass over all the members.
        answers = self._followed[leader.kind, found.obj.key]
        known = answers.get(leader)
        if known is None or known.obj is not found.obj or known.plan is not plan:
            following = Following.of(leader, found.obj, plan, found.obj.recorded)
            if known and known.following == following:
                following = known.following  # plans then compare it by identity
            known = answers[leader] = _Followed(found.obj, plan, following)
        return known.following

    def warnings(self, propagator: Propagator, obj: FederatedObject) -> tuple[str, ...]:
        return self._counted.get(_Id(propagator.kind.name, obj.key), ())

    def object_edited(self, propagator: Propagator, key: Key) -> None:
        its, obj = _Id(propagator.kind.name, key), propagator.store.items.get(key)
        self._note(its, obj)

    def object_changed(self, propagator: Propagator, key: Key) -> None:
        if not (self._counted or self._leaders):
            return
        for follower, known in self._followers.get(_leader_id(propagator, key), {}).items():
            self._follow(follower, known)
        its = _Id(propagator.kind.name, key)
        self._wake(its)
        if its in self._leaders and (root := self._root(its)):
            self._wake(root)
        self._wake(_namespace_id(key.namespace))

    def namespace_changed(self, namespace: str) -> None:
        its = _namespace_id(namespace)
        self._note(its, self._stored(its))

    def type_started(self, propagator: Propagator) -> None:
        for key, obj in propagator.store.items.items():
            self._note(_Id(propagator.kind.name, key), obj)

    def types_changed(self) -> None:
        for its in (*self._counted, *self._leaders):
            self._note(its, self._stored(its))

    def members_changed(self, propagator: Propagator) -> None:
        self._surveys.add(None)

    def cluster_changed(self, member: str) -> None:
        self._surveys.add(None)

    # Which objects use the feature.

    def _note(self, its: _Id, obj: FederatedObject | None) -> None:
        """Bring the indexes up to date with the object, and have it looked at."""
        if its in self._leaders and (root := self._root(its)):
            self._wake(root)  # it may have been all that kept that one from moving
        if followed := self._leaders.pop(its, None):
            del self._followers[followed][its]
            if not self._followers[followed]:
                del self._followers[followed]
                self._followed.pop(followed, None)
        if obj and (leader := obj.leader):
            followed = leader.kind, leader.key(its.key.namespace)
            self._leaders[its], self._followers[followed][its] = followed, None
            self._types.started.revisit(*its)
        if its.type_name == NAMESPACES_TYPE:
            obj = self._stored(its)
        if obj and (
            obj.has_choice or (isinstance(obj.placement, Placement) and obj.placement.count)
        ):
            if its not in self._counted:
                self._counted[its] = ()
                self._searches[its] = CopySearch(self._registry, partial(self._wake, its))
            self._queue.add(its)
        else:
            self._counted.pop(its, None)
            self._searches.pop(its, None)

    def _wake(self, its: _Id) -> None:
        if its in self._counted:
            self._queue.add(its, urgent=False)

    def _follow(self, follower: _Id, known: Following | None) -> None:
        """Have a follower planned again if its leader's members have changed."""
        if found := self._find_id(follower):
            following = self.adjustment(found.propagator.kind, found.obj)
            if following != known:
                self._followers[self._leaders[follower]][follower] = following
                found.propagator.revisit(follower.key)

    def _find(self, namespace: str, leader: Leader) -> _Found | None:
        key = leader.key(namespace)
        propagator = self._types.started.of_kind(leader.kind, key)
        return _Found(propagator, propagator.store.items[key]) if propagator else None

    def _find_id(self, its: _Id) -> _Found | None:
        propagator = self._types.started.get(its.type_name)
        obj = propagator.store.items.get(its.key) if propagator else None
        return _Found(propagator, obj) if propagator and obj else None

    def _stored(self, its: _Id) -> FederatedObject | None:
        """Return the object. A FederatedNamespace gives placement even if its type does not run."""
        if its.type_name == NAMESPACES_TYPE:
            namespaces = self._types.namespaces
            return namespaces.stored(its.key) if namespaces else None
        found = self._find_id(its)
        return found.obj if found else None

    def _root(self, follower: _Id) -> _Id | None:
        """Return the object at the end of a chain of `sameAs`, unless the chain is broken."""
        seen = {follower}
        while follower in self._leaders:
            kind, key = self._leaders[follower]
            propagator = self._types.started.of_kind(kind, key)
            if propagator is None or (follower := _Id(propagator.kind.name, key)) in seen:
                return None
            seen.add(follower)
        return follower

    # Choosing.

    async def _survey(self, _: None) -> None:
        """Look at every choice again if any member's state has changed."""
        fleet, version = self._registry.fleet, self._registry.availability.version
        if fleet is not self._surveyed[0] or version != self._surveyed[1]:
            self._surveyed = fleet, version
            for its in self._counted:
                self._wake(its)

    async def _reconcile(self, its: _Id) -> RequeueAfter | None:
        """Take the choice one step further."""
        obj = self._stored(its)
        if obj is None or obj.terminating:
            return None
        # `delivery/choices.py` writes the choice of an object that has `chosen_by`.
        if obj.chosen_by or not isinstance(obj.placement, Placement):
            self._warn(its, ())
            return None
        if obj.placement.count is None:
            self._warn(its, ())
            # Left there, it would be taken for the current one when a count is set again.
            if obj.has_choice:
                await self._store(its, obj, None)
            return None
        chooser = self._chooser(its, obj)
        if chooser is None or its not in self._searches:
            return None
        search, stored = self._searches[its], obj.choice
        search.follow(chooser)
        is_due = search.is_due
        if stored and chooser.is_settled and search.unchecked == stored.unchecked and not is_due:
            self._warn(its, search.warnings(stored))
            return _after(search.sooner(None))
        if self._awaits_namespace(its):
            return RequeueAfter(1)
        group = self._group(its, obj)
        if stored is None and awaits_first_lists(self._registry, group):
            return RequeueAfter(1)
        search.start_looks(group)
        if stored is None and search.awaited:
            return None  # looks time out, and the end of each wakes us
        choice, stuck, failover = search.decide(chooser, group)
        self._warn(its, (*stuck_warnings(stuck), *search.warnings(choice)))
        if choice != stored:
            await self._store(its, obj, choice)
        return _after(search.sooner(failover))

    def _chooser(self, its: _Id, obj: FederatedObject) -> Chooser | None:
        """Return the inputs of a choice, or None while any of them is unknown."""
        started, availability = self._types.started, self._registry.availability
        if not (started.complete and self._registry.host.is_current):
            return None
        if not availability.has_probed_all:
            return None  # probes time out, so this ends
        is_namespace = its.type_name == NAMESPACES_TYPE
        limit = None if is_namespace else started[its.type_name].plans.namespace_placement(its.key)
        return Chooser.of(obj, limit, self._registry.fleet, availability, time.monotonic())

    def _awaits_namespace(self, its: _Id) -> bool:
        """Whether the object's namespace is about to replace a member, and so to allow others."""
        home = _namespace_id(its.key.namespace)
        if its == home or home not in self._counted:
            return False
        if any(line.startswith(CANNOT_LEAVE) for line in self._counted[home]):
            return False
        obj = self._stored(home)
        chooser = self._chooser(home, obj) if obj and not obj.chosen_by else None
        return chooser is not None and chooser.must_replace

    def _group(self, its: _Id, obj: FederatedObject) -> Group:
        if its.type_name == NAMESPACES_TYPE:
            members = (
                _Id(name, key)
                for name, propagator in self._types.started.items()
                for key in propagator.plans.in_namespace(its.key.namespace)
            )
            return Group(list(self._parts(members, its)), disposable=obj.disposable)
        return Group.led_by(obj, self._parts(self._with_followers(its), its))

    def _with_followers(self, its: _Id) -> Iterator[_Id]:
        """Yield the object and all that follow it. It follows none, so there is no cycle."""
        yield its
        if propagator := self._types.started.get(its.type_name):
            for follower in self._followers.get(_leader_id(propagator, its.key), ()):
                yield from self._with_followers(follower)

    def _parts(self, ids: Iterable[_Id], leader: _Id) -> Iterator[Part]:
        for found in filter(None, map(self._find_id, ids)):
            propagator, obj = found
            cached, fleet = propagator.plans.replan(obj), self._registry.fleet
            plan = cached.plan.wanted
            needed_in = {member for member, share in (plan.replicas or {}).items() if share}
            if obj.choice and found.id != leader:
                needed_in |= {*obj.choice.members, *obj.choice.leaving}
            unwanted = {m for each in cached.inputs.adjustments for m in each.unwanted(fleet)}
            healths = healths_of(propagator, obj)
            yield Part(propagator.kind, obj, healths, plan.selected, needed_in, unwanted)

    def _warn(self, its: _Id, lines: tuple[str, ...]) -> None:
        if self._counted.get(its, lines) != lines:
            self._counted[its] = lines
            self._types.started.revisit(*its)

    async def _store(self, its: _Id, obj: FederatedObject, choice: Choice | None) -> None:
        """Annotate the object. Raise ConflictError if it has changed since it was judged."""
        namespaces = self._types.namespaces
        if namespaces and its.type_name == NAMESPACES_TYPE:
            resource, wrote = namespaces.resource, namespaces.store.wrote
        else:
            propagator = self._types.started[its.type_name]
            resource, wrote = propagator.kind.federated, propagator.store.wrote
        annotations = {names.CHOICE_ANNOTATION: choice.write() if choice else None}
        with suppress(NotFoundError), redacted(when=obj.sensitive):
            client = self._host.client
            wrote(await annotate(client, resource, obj.key, obj.resource_version, annotations))
            fleet = self._registry.fleet
            announce(self._host, resource, obj.key, obj.uid, obj.choice, choice, fleet)


def announce(
    host: Host,
    resource: Resource,
    key: Key,
    uid: str,
    before: Choice | None,
    after: Choice | None,
    fleet: Fleet,
) -> None:
    """Record the events for a newly stored choice that leaves any member."""
    if not (before and after and (left := before.members - after.members)):
        return
    warn = partial(host.events.warn, resource, key, uid)
    chosen = some_of(sorted(after.members)) or "no member"
    if unknown := left - fleet.keys():
        warn("UnknownMember", f"{why_unknown(unknown)}; chose {chosen} instead")
    warn("Moving", f"chose {chosen}, and not {some_of(sorted(left))}", normal=True)


def awaits_first_lists(registry: MemberRegistry, group: Group) -> bool:
    """Whether any member has yet to show which of the copies it holds. Those are hurried.

    A first choice waits for that, or a host that is rebuilt from files would move what runs.
    """
    types = {part.kind.name for part in group.parts}
    starting = [it for it in registry.clusters.values() if any(map(it.is_starting, types))]
    for cluster in starting:
        if cluster.session:
            cluster.session.unwatched.hurry()
    return bool(starting)  # lists time out, so this ends


def healths_of(propagator: Propagator, obj: FederatedObject) -> dict[str, Health | None]:
    """Return the `healths` of a `Part`. Each copy is judged by the release that it is given."""
    plans = propagator.plans
    cached = plans.replan(obj)
    found = {m: plans.assigned_outcome(obj, cached, m) for m in plans.involved(obj, cached.plan)}
    return {member: it.health if it and not it.code else None for member, it in found.items()}


def _after(seconds: float | None) -> RequeueAfter | None:
    return RequeueAfter(seconds) if seconds else None


def _leader_id(propagator: Propagator, key: Key) -> _LeaderId:
    return propagator.kind.federated.kind, key


def _namespace_id(namespace: str) -> _Id:
    return _Id(NAMESPACES_TYPE, Key(namespace, namespace))
