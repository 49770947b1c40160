"""Looks in the members for copies of which the host has no record.

On a host that is rebuilt from files, a copy whose object comes late has been orphaned by then, so
no watch shows it. A first choice of other members would leave it running beside the new one.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from kubefed_py.features.choice.group import Group
from kubefed_py.fields import ownership
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import RequestError
from kubefed_py.members.registry import MemberRegistry

_MOST_PARTS = 8
"""How many of a group's objects are looked for. They go together, so a few tell where it runs."""
_AT_ONCE = 32
_PATIENCE = 10
"""The seconds that one member has to answer."""


async def find_copies(
    registry: MemberRegistry, members: Iterable[str], group: Group
) -> Counter[str]:
    """Return `Group.found` for these members. One that is not ready, or fails, shows no copy."""
    found: Counter[str] = Counter()
    turns = asyncio.Semaphore(_AT_ONCE)

    async def search(member: str, client: Client) -> None:
        with suppress(TimeoutError):
            async with turns, asyncio.timeout(_PATIENCE):
                for part in group.parts[:_MOST_PARTS]:
                    with suppress(RequestError):
                        live = await client.find(part.kind.target, part.obj.copy_key)
                        if live and ownership.is_or_was_a_copy(live):
                            found[member] += 1

    # As tasks of its session, they end as soon as a member turns out to be dead.
    searches = [
        session.tasks.start(search(member, session.client))
        for member in members
        if (cluster := registry.clusters.get(member)) and (session := cluster.session)
    ]
    if searches:
        await asyncio.wait(searches)
    return found
