"""What tests of the removal guard put in members, and how they ask for holds."""

import asyncio
import json

from e2e.harness.waiting import eventually
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS
from kubefed_py.objects import Key

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


async def add_claim(member, key, **metadata):
    return await member.create(CLAIMS, CLAIMS.manifest(key, metadata, spec=CLAIM))


async def add_config_map(member, key, **metadata):
    return await member.create(CONFIG_MAPS, CONFIG_MAPS.manifest(key, metadata))


async def many(fleet, namespace, count, placement, kind="ConfigMap", **spec):
    turns = asyncio.Semaphore(24)

    async def create(number):
        async with turns:
            key = Key(namespace, f"x{number}")
            return await fleet.create(kind, key, placement=placement, **spec)

    return await asyncio.gather(*map(create, range(count)))


async def holds_copies(member, namespace, count, wait=eventually, resource=CONFIG_MAPS):
    async def check():
        assert len(await member.items(resource, namespace, "kubefed.io/managed=true")) == count

    await wait(check)


async def intact(member, resource, key):
    """Assert that the object exists, and is not being deleted."""
    assert "deletionTimestamp" not in (await member.get(resource, key))["metadata"]


async def going(member, resource, key):
    """Wait until the object is deleted. A Namespace takes seconds more to vanish."""

    async def check():
        left = await member.find(resource, key)
        assert left is None or "deletionTimestamp" in left["metadata"]

    await eventually(check)


async def held(fleet, count, *arguments):
    """Wait until `removals list` has so many rows, and return them."""

    async def check():
        listed = await fleet.kubefedctl("removals", "list", "-o", "json", *arguments)
        rows = json.loads(listed.out)
        assert len(rows) == count, rows
        return rows

    return await eventually(check)


async def held_for(obj, member, reason):
    """Wait until this generation's status holds the removal for `reason`. Return the entry."""

    async def check():
        stored = await obj.get()
        status = stored["status"]
        assert status["observedGeneration"] == stored["metadata"]["generation"]
        entries = {entry["name"]: entry for entry in status.get("clusters", [])}
        entry = entries.get(getattr(member, "name", member), {})
        assert (entry.get("status"), entry.get("reason")) == ("RemovalHeld", reason), status
        assert [c["status"] for c in status["conditions"] if c["type"] == "Ready"] == ["False"]
        return entry

    return await eventually(check)
