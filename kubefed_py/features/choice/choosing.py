"""The next choice of members for a placement with a `count`.

Members are ranked by rendezvous hashing, so a fleet is loaded evenly though no object knows of
another, and a preview chooses as the controller will. A chosen member is replaced only when it
must be, and keeps its copy until the others are healthy.
"""

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import zip_longest
from typing import NamedTuple

from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import cannot_leave
from kubefed_py.api.conditions import Condition
from kubefed_py.features.choice.group import Group
from kubefed_py.plan import choices
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Fleet, Placement
from kubefed_py.status.availability import Availability

NO_OTHER_MEMBER = "no other member can take it; allow, uncordon or join one"


class Decision(NamedTuple):
    """The choice to store, and what could not be done."""

    choice: Choice
    stuck: Mapping[str, str]
    """Why each member that is drained, dead or unjoined stays chosen."""
    recheck_after: float | None
    """Seconds until a failover is due."""


def stuck_warnings(stuck: Mapping[str, str]) -> tuple[str, ...]:
    """Return what status says of the members that stay chosen for want of a way out."""
    return tuple(cannot_leave(member, why) for member, why in sorted(stuck.items()))


@dataclass(frozen=True)
class Chooser:
    """Chooses one object's members. Its fields are all the inputs but the state of the copies."""

    seed: str
    """The object's namespace and name. Objects that share them rank members alike."""
    placement: Placement
    """The object's placement, which has a `count`, with any stored choice."""
    limit: Placement | None
    """The placement of the object's namespace."""
    fleet: Fleet
    availability: Mapping[str, Availability]
    """The state of every member of `fleet`."""
    now: float = 0
    is_reset: bool = False
    """A person has emptied the stored choice, to have it spread anew."""

    @classmethod
    def of(
        cls,
        obj: FederatedObject,
        limit: NamespacePlacement,
        fleet: Fleet,
        availability: Mapping[str, Availability],
        now: float = 0,
    ) -> "Chooser | None":
        """Return the object's chooser, or None if it has no `count` or no known namespace."""
        own = obj.placement
        if obj.terminating or isinstance(own, Condition) or own.count is None:
            return None
        if isinstance(limit, Condition) or (limit and (limit.is_blank or limit.is_unchosen)):
            return None
        return cls(str(obj.key), own, limit, fleet, availability, now, obj.is_choice_reset)

    @property
    def is_settled(self) -> bool:
        """Whether the stored choice stands, whatever the state of the copies."""
        stored, count = self.placement.choice, self.placement.count or 0
        if stored is None or stored.leaving or stored.replaced:
            return False
        if stored.spread_by != self.placement.spread_by:
            return False
        if any(not self._is_allowed(m) or self._is_in_doubt(m) for m in stored.members):
            return False
        if len(stored.members) < count:
            return not any(map(self._is_candidate, self.fleet.keys() - stored.members))
        return len(stored.members) == count

    @property
    def must_replace(self) -> bool:
        """Whether a chosen member is drained, unjoined, or due for a failover."""
        stored = self.placement.choice
        return stored is not None and any(map(self._is_evicted, stored.members))

    @property
    def allowed(self) -> frozenset[str]:
        """The members that the placement and the namespace allow."""
        return frozenset(filter(self._is_allowed, self.fleet))

    def allows_as(self, other: "Chooser") -> bool:
        """Whether `allowed` is sure to be the other's, which is told without asking each member."""
        ours, theirs = ((c.placement.names, c.placement.selector, c.limit) for c in (self, other))
        return self.fleet is other.fleet and ours == theirs

    def lacks_holders(self, group: Group) -> bool:
        """Whether this is a first choice, and fewer members than it needs have a known copy."""
        holders = set(filter(self._is_allowed, group.holders))
        return self.placement.choice is None and len(holders) < (self.placement.count or 0)

    def decide(self, group: Group) -> Decision:
        """Return the next choice. Deciding again on what is stored then takes the next step."""
        running = group.holders.union(group.found).intersection(self.fleet)
        stored = self.placement.choice or Choice(running)
        before = self._called_off(stored, group)
        evicted = {m for m in before.members if self._is_evicted(m) and m not in group.finished}
        may_stay = {m for m in before.members if self._is_allowed(m) or m not in self.fleet}
        pinned = {m: why for m in may_stay if (why := group.why_pinned(self._joined(m)))}
        fixed = pinned.keys() | may_stay.intersection(group.finished)
        members = frozenset(self._ranked(before, evicted, fixed, group)[: self.placement.count])
        # A copy that was only found, and is not chosen, is not ours to take over and remove.
        placed = before.members - (group.found.keys() - members)
        leaving = {m: to for m, to in before.leaving.items() if m in self.fleet}
        leaving |= self._moves(placed, members, evicted)
        leaving = {m: to for m, to in leaving.items() if m not in members}
        # The copies' health says nothing of a choice that has yet to be stored.
        is_in_force = self.placement.choice is not None and members == stored.members
        spared = {m for m in leaving if is_in_force and group.can_spare(m, members)}
        replaced = before.replaced | {m for m in spared if leaving[m] and self._is_allowed(m)}
        choice = Choice(
            members,
            {m: to for m, to in leaving.items() if m not in spared},
            (replaced & group.holders & self.fleet.keys()) - members,
            self.placement.spread_by,
            stored.unchecked - members,
        )
        stuck = {member: pinned.get(member, NO_OTHER_MEMBER) for member in evicted & members}
        waits = (self._until_failover(member) for member in members - evicted)
        return Decision(choice, stuck, min((w for w in waits if w and w > 0), default=None))

    def foresee(self, group: Group) -> Decision:
        """Return what a preview shows: the stored choice, or the next one with its moves ended."""
        decision, stored = self.decide(group), self.placement.choice
        choice = decision.choice
        if stored and (stored.members, stored.spread_by) == (choice.members, choice.spread_by):
            return decision._replace(choice=stored)
        moved = {m for m, to in choice.leaving.items() if to and self._is_allowed(m)}
        ended = replace(choice, leaving={}, replaced=choice.replaced | moved)
        return decision._replace(choice=ended)

    def _called_off(self, stored: Choice, group: Group) -> Choice:
        """Return the choice without the unfinished moves whose cause has passed."""
        members, leaving = set(stored.members), dict(stored.leaving)
        for member, successor in stored.leaving.items():
            is_unfinished = successor in members and not group.is_healthy(successor)
            if is_unfinished and self._is_candidate(member):
                members = members - {successor} | {member}
                del leaving[member]
        return replace(stored, members=frozenset(members), leaving=leaving)

    def _ranked(
        self, before: Choice, evicted: Set[str], pinned: Set[str], group: Group
    ) -> list[str]:
        """Return the members that may be chosen, best first."""
        label = self.placement.spread_by
        staying = {m for m in before.members if self._is_allowed(m)}
        # Only a new `spreadBy` or a reset moves a copy that could have stayed. A choice that is
        # missing does not, as `kubectl replace` drops it.
        is_first = self.placement.choice is None
        respreads = self.is_reset if is_first else before.spread_by != label
        kept = set() if respreads else staying

        def tier(name: str) -> int:
            if name in pinned:
                return 0
            if name in evicted:
                return 6  # better than no copy
            if name in kept and not is_first:
                return 1
            if name in group.unwanted:
                return 5
            lacks_label = bool(label) and label not in self.fleet[name].labels
            return (1 if name in kept else 3) + lacks_label

        def preference(name: str) -> tuple[bool, bool, bool, int, bytes]:
            is_holder = name in group.holders
            is_fit = is_holder and self._is_candidate(name) and group.is_healthy(name)
            rank = blake2b(f"{self.seed}\n{name}".encode(), digest_size=8).digest()
            return name not in staying, not is_fit, not is_holder, -group.found.get(name, 0), rank

        pool = {*pinned, *staying, *filter(self._is_candidate, self.fleet)}
        load: Counter[str | None] = Counter()
        keys = {}
        for its_tier, its_preference, name in sorted((tier(m), preference(m), m) for m in pool):
            domain = self.fleet[name].labels.get(label) if label and name in self.fleet else None
            keys[name] = its_tier, load[domain], its_preference
            load[domain] += 1
        return sorted(keys, key=keys.__getitem__)

    def _moves(self, before: Set[str], after: Set[str], evicted: Set[str]) -> dict[str, str]:
        """Return the members that are no longer chosen, each with any that takes its place."""
        dropped = sorted((before - after) & self.fleet.keys())
        forced = [m for m in dropped if m in evicted or not self._is_allowed(m)]
        pairs = zip_longest(forced, sorted(after - before)[: len(forced)], fillvalue="")
        return dict.fromkeys(dropped, "") | dict(pairs)

    def _joined(self, name: str) -> str | None:
        return name if name in self.fleet else None

    def _is_allowed(self, name: str) -> bool:
        member = self.fleet.get(name)
        return member is not None and choices.allowed(self.placement, self.limit, member)

    def _is_candidate(self, name: str) -> bool:
        return self._is_allowed(name) and self.availability[name].obstacle is None

    def _is_in_doubt(self, name: str) -> bool:
        """Whether the member is being drained, or is dead under a `failoverAfter`."""
        return self.availability[name].cordon.is_draining or self._until_failover(name) is not None

    def _is_evicted(self, name: str) -> bool:
        """Whether the member is unjoined, being drained, or dead for over `failoverAfter`."""
        if name not in self.fleet:
            return True
        wait = self._until_failover(name)
        return self.availability[name].cordon.is_draining or (wait is not None and wait <= 0)

    def _until_failover(self, name: str) -> float | None:
        """Return the seconds until a dead member is replaced, or None if it is not to be."""
        since = self.availability[name].dead_since if name in self.fleet else None
        after = self.placement.failover_after
        return None if since is None or after is None else since + after - self.now
