"""Looks in the members for copies of which the host has no record.

On a host that is rebuilt from files, a copy whose object comes late has been orphaned by then, so
no watch shows it. A first choice keeps such copies. Any that it does not keep, or that turn up
later, are reported and left as they are.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.errors import some_of
from kubefed_py.features.choice.choosing import Chooser, Decision
from kubefed_py.features.choice.group import Group
from kubefed_py.fields import ownership
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.flowcontrol import backoff
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.members.session import Session

_MOST_PARTS = 8
"""How many of a group's objects are looked for. They go together, so a few tell where it runs."""
_AT_ONCE = 32
_PATIENCE = 10
"""The seconds that one member has to answer."""
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0


@dataclass(slots=True)
class _Finding:
    """What the looks in one member have shown."""

    copies: int = 0
    orphan: str | None = None
    """The kind and name of a copy there that we do not manage."""
    is_complete: bool = False
    """Whether the last look got all its answers."""
    looks: int = 0
    due: float = 0

    @property
    def is_clear(self) -> bool:
        return self.is_complete and self.orphan is None


class CopySearch:
    """The search for one group's copies, in each member that may be chosen for it.

    A member is looked in until it is clear or chosen. The choice lists the others as `unchecked`,
    so that a restart forgets none.
    """

    def __init__(self, registry: MemberRegistry) -> None:
        self._registry = registry
        self._chooser: Chooser | None = None
        self._findings: dict[str, _Finding] = {}

    def follow(self, chooser: Chooser) -> None:
        """Take the present inputs, and note any member that has newly become allowed."""
        before, self._chooser, choice = self._chooser, chooser, chooser.placement.choice
        new = choice.unchecked if choice else frozenset()
        if choice is None and (before is None or before.placement.choice):
            self._findings, new = {}, chooser.allowed
        elif before and not chooser.allows_as(before):
            new |= chooser.allowed - before.allowed
        self._findings = {
            member: finding
            for member, finding in ({m: _Finding() for m in new} | self._findings).items()
            if member in chooser.fleet
            if not choice or (member not in choice and (member in new or not finding.is_clear))
        }

    @property
    def unchecked(self) -> frozenset[str]:
        """The members that have an orphaned copy, or have yet to show that they have none."""
        return frozenset(m for m, finding in self._findings.items() if not finding.is_clear)

    @property
    def is_due(self) -> bool:
        return self._until_next_look() == 0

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
                f"an orphaned copy runs beside the chosen ones, in {extra}; delete it there, "
                f"label it {names.MANAGED_LABEL}=false to keep it as it is, or choose that "
                f"member in the annotation {names.CHOICE_ANNOTATION}"
            )
        failing = (m for m, it in found if it.looks > 1 and not (it.is_complete or it.orphan))
        if silent := some_of(filter(self._session, failing)):
            lines.append(f"cannot look for an orphaned copy in {silent}; check our access there")
        return tuple(f"spec.placement.count: {line}" for line in lines)

    async def look(self, group: Group) -> None:
        """Look in each member that is ready, and whose turn has come."""
        loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE)

        async def look_in(client: Client, finding: _Finding) -> None:
            finding.is_complete = False
            with suppress(TimeoutError):
                async with turns, asyncio.timeout(_PATIENCE):
                    await _look(client, group, finding)
            finding.looks += 1
            pause = backoff(finding.looks, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE)
            finding.due = loop.time() + pause

        # As tasks of its session, they end as soon as a member turns out to be dead.
        looks = [
            session.tasks.start(look_in(session.client, finding))
            for session, finding in self._open()
            if finding.due <= loop.time()
        ]
        if looks:
            await asyncio.wait(looks)

    def decide(self, chooser: Chooser, group: Group) -> Decision:
        """Return the chooser's decision, given what was found."""
        self.follow(chooser)
        if chooser.lacks_holders(group):
            found = {m: it.copies for m, it in self._findings.items() if it.copies}
            group = replace(group, found={m: found[m] for m in found.keys() - group.holders})
        decision = chooser.decide(group)
        choice = decision.choice
        unchecked = frozenset(member for member in self.unchecked if member not in choice)
        return decision._replace(choice=replace(choice, unchecked=unchecked))

    def _session(self, member: str) -> Session | None:
        cluster = self._registry.clusters.get(member)
        return cluster.session if cluster else None

    def _open(self) -> list[tuple[Session, _Finding]]:
        """Return the unchecked members that are ready. Any other's return wakes the controller."""
        return [(it, self._findings[m]) for m in self.unchecked if (it := self._session(m))]

    def _until_next_look(self) -> float | None:
        now = asyncio.get_running_loop().time()
        return min((max(0, finding.due - now) for _, finding in self._open()), default=None)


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
