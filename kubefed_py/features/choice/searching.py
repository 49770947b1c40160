"""Looks in the members for copies of which the host has no record.

On a host that is rebuilt from files, a copy whose object comes late has been orphaned by then, so
no watch shows it. A first choice keeps such copies. Any that it does not keep, or that turn up
later, are reported and left as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import ORPHANED_COPY, UNCHECKED_MEMBER
from kubefed_py.errors import some_of
from kubefed_py.features.choice.choosing import Chooser, Decision
from kubefed_py.features.choice.group import Group
from kubefed_py.fields import ownership
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.flowcontrol import backoff
from kubefed_py.members.reads import RepeatedRead
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.members.session import Session

_MOST_PARTS = 8
"""How many of a group's objects are looked for. They go together, so a few tell where it runs."""
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0


@dataclass(slots=True)
class _Finding:
    """What the looks in one member have shown."""

    read: RepeatedRead
    copies: int = 0
    orphan: str | None = None
    """The kind and name of a copy there that we do not manage."""
    is_complete: bool = False
    """Whether the last look got all its answers."""

    @property
    def is_clear(self) -> bool:
        return self.is_complete and self.orphan is None


class CopySearch:
    """The search for one group's copies, in each member that may be chosen for it.

    A member is looked in until it is clear or chosen. The choice lists the others as `unchecked`,
    so that a restart forgets none. Looks run in the background, and `ended` hears of each end.
    """

    def __init__(self, registry: MemberRegistry, ended: Callable[[], None]) -> None:
        self._registry, self._ended = registry, ended
        self._chooser: Chooser | None = None
        self._findings: dict[str, _Finding] = {}

    def follow(self, chooser: Chooser) -> None:
        """Take the present inputs, and note any member that has newly become allowed."""
        before, self._chooser, choice = self._chooser, chooser, chooser.placement.choice
        if choice is None and (before is None or before.placement.choice):
            self._findings.clear()  # a first choice looks everywhere afresh
            new = chooser.allowed
        elif before and not chooser.allows_as(before):
            new = chooser.allowed - before.allowed
        else:
            new = frozenset()
        if choice:
            new |= choice.unchecked
        pause = partial(backoff, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE)
        for member in new - self._findings.keys():
            self._findings[member] = _Finding(RepeatedRead(pause, self._ended))
        for member, finding in list(self._findings.items()):
            is_done = choice and (member in choice or (finding.is_clear and member not in new))
            if is_done or member not in chooser.fleet:
                del self._findings[member]

    @property
    def unchecked(self) -> frozenset[str]:
        """The members that have an orphaned copy, or have yet to show that they have none."""
        return frozenset(m for m, finding in self._findings.items() if not finding.is_clear)

    @property
    def is_due(self) -> bool:
        return self._until_next_look() == 0

    @property
    def awaited(self) -> frozenset[str]:
        """The members whose first look is under way. Only a first choice waits for them."""
        findings = self._findings.items()
        return frozenset(m for m, it in findings if it.read.first_silence is not None)

    def sooner(self, seconds: float | None) -> float | None:
        """Return these seconds, or those until the next look if they are fewer."""
        wait = self._until_next_look()
        return seconds if wait is None else min(max(wait, 0.1), seconds or _LONGEST_PAUSE)

    def warnings(self, choice: Choice) -> tuple[str, ...]:
        """Return what status says of copies outside the choice. A dead member has its own alarm."""
        found = sorted((m, it) for m, it in self._findings.items() if m not in choice)
        lines = []
        if extra := some_of(f"{member} ({it.orphan})" for member, it in found if it.orphan):
            lines.append(
                f"{ORPHANED_COPY}{extra}; delete it there, "
                f"label it {names.MANAGED_LABEL}=false to keep it as it is, or choose that "
                f"member in the annotation {names.CHOICE_ANNOTATION}"
            )
        repeated = ((m, it) for m, it in found if it.read.attempts > 1)
        failing = (m for m, it in repeated if not (it.is_complete or it.orphan))
        if silent := some_of(filter(self._session, failing)):
            lines.append(f"{UNCHECKED_MEMBER}{silent}; check our access there")
        return tuple(lines)

    def start_looks(self, group: Group) -> None:
        """Start to look in each member that is ready, and whose turn has come."""
        for session, finding in self._open():
            finding.read.start_if_due(session.reads, partial(_look, session.client, group, finding))

    def decide(self, chooser: Chooser, group: Group) -> Decision:
        """Return the chooser's decision, given what was found."""
        self.follow(chooser)
        if chooser.lacks_holders(group):
            found = {m: it.copies for m, it in self._findings.items() if it.copies}
            group = replace(group, found={m: found[m] for m in found.keys() - group.holders})
        decision = chooser.decide(group)
        choice = decision.choice
        # Listing a member that is about to answer would cost each object two writes for each join.
        stored = chooser.placement.choice
        unlisted = self.awaited - stored.unchecked if stored else frozenset()
        unchecked = frozenset(m for m in self.unchecked - unlisted if m not in choice)
        return decision._replace(choice=replace(choice, unchecked=unchecked))

    def _session(self, member: str) -> Session | None:
        cluster = self._registry.clusters.get(member)
        return cluster.session if cluster else None

    def _open(self) -> list[tuple[Session, _Finding]]:
        """Return the unchecked members that are ready. Any other's return wakes the controller."""
        return [(it, self._findings[m]) for m in self.unchecked if (it := self._session(m))]

    def _until_next_look(self) -> float | None:
        waits = (finding.read.due_in for _, finding in self._open())
        return min((wait for wait in waits if wait is not None), default=None)


async def _look(client: Client, group: Group, finding: _Finding) -> None:
    """Note the group's copies in one member. A look that fails unsays nothing."""
    copies, orphan, is_complete = 0, None, True
    for part in group.parts[:_MOST_PARTS]:
        try:
            live = await client.find(part.kind.target, part.obj.copy_key)
        except RequestError:
            is_complete = False
            continue
        if live and ownership.is_or_was_a_copy(live):
            copies += 1
            finding.copies = max(finding.copies, copies)
            if not (orphan or ownership.is_ours(live)):
                finding.orphan = orphan = f"{part.kind.target.kind} {part.obj.copy_key}"
    if is_complete:
        finding.copies, finding.orphan, finding.is_complete = copies, orphan, True
