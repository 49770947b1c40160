"""A member is watched only for the types of which it may hold a copy, and no leftover is missed."""

from e2e.harness.faults import as_backed_up, proxied
from e2e.harness.federated import on
from e2e.harness.fleet import EVERYWHERE
from e2e.harness.templates import data
from e2e.harness.waiting import eventually
from kubefed_py.api.names import MEMBERS_ANNOTATION
from kubefed_py.objects import Key


async def test_only_types_in_use_and_types_with_leftovers_are_watched(fleet, namespace):
    member, other, _ = fleet.members
    key, listed, watched = Key(namespace, "x"), set(), set()
    deleted = await fleet.create("Secret", key, placement=on(member), template={})
    moved = await fleet.create("ServiceAccount", key, placement=on(member, other), template={})
    await deleted.propagated(member)
    await moved.propagated(member, other)
    backup = {obj.kind.target: await member.get(*obj.copy) for obj in (deleted, moved)}
    await deleted.delete()
    await moved.edit(placement=on(other))
    await deleted.gone()
    await moved.propagated(other)

    async def is_unrecorded():
        assert (await moved.get())["metadata"]["annotations"][MEMBERS_ANNOTATION] == other.name

    await eventually(is_unrecorded)

    async def note(request):
        if "labelSelector" in request.query:
            (watched if "watch" in request.query else listed).add(request.path.split("/")[-1])

    async def is_settled():
        assert listed >= {"configmaps", "deployments", "services", "jobs"}
        assert watched == {"namespaces", "secrets", "serviceaccounts"}

    async with proxied(fleet, member) as link:
        with link.http.meddling(note):
            async with fleet.controller.stopped():
                for resource, copy in backup.items():
                    await member.create(resource, as_backed_up(copy))
                listed.clear()
                watched.clear()
            await member.has(*deleted.copy, {"metadata/labels": None})
            await moved.reports({other: None, member: "RemovalHeld"})
            await eventually(is_settled)

            # The first object of a type is recorded in all members with one write, like any other.
            before = await fleet.host.writes()
            first = await fleet.create("ConfigMap", key, placement=EVERYWHERE, template=data(a="1"))
            await first.propagated(*fleet.members)
            assert (await fleet.host.writes() - before)["federatedconfigmaps"] == 2
            await member.delete(*first.copy)
            await member.has(*first.copy)
            assert watched == {"namespaces", "secrets", "serviceaccounts", "configmaps"}
