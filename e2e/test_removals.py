"""Nothing is deleted that cannot be brought back, in members that hold things of their own."""

import asyncio
import json
from signal import Signals

import pytest
from aiohttp import web

from e2e.harness import custom
from e2e.harness.faults import limited, proxied
from e2e.harness.federated import KINDS, message, on, override
from e2e.harness.fleet import EVERYWHERE, system, unique
from e2e.harness.proxy import only
from e2e.harness.removals import (
    CLAIM,
    add_claim,
    add_config_map,
    going,
    held,
    held_for,
    holds_copies,
    intact,
    many,
)
from e2e.harness.templates import data, nowhere, workload
from e2e.harness.waiting import consistently, eventually
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.kube.builtin import CLAIMS, CONFIG_MAPS, ENDPOINTS, LEASES, NAMESPACES, ROLES
from kubefed_py.objects import Key, Resource

STATEFUL_SET = FederatedType.wrapping(Resource("apps", "v1", "statefulsets", "StatefulSet"))
CLAIM_TYPE, CRD_TYPE = FederatedType.wrapping(CLAIMS), FederatedType.wrapping(CRDS)
MANAGED = "metadata/labels/kubefed.io~1managed"
DISPOSABLE = {"kubefed.io/disposable": "true"}


@pytest.fixture(scope="module", autouse=True)
async def data_types(shared_fleet):
    names = [kind.name for kind in (STATEFUL_SET, CLAIM_TYPE, CRD_TYPE)]
    await asyncio.gather(*(shared_fleet.kubefedctl("enable", name) for name in names))
    yield
    await asyncio.gather(*(shared_fleet.kubefedctl("disable", n, "--delete-crd") for n in names))


def matching(**labels):
    return {"clusterSelector": {"matchLabels": labels}}


async def foretold(fleet, *documents):
    """The copies that `diff` says would wait for approval, and those that would just go."""
    text = "".join(map(json.dumps, documents))
    result = await fleet.kubefedctl("diff", "-f", "-", "-o", "json", stdin=text, check=False)
    assert result.code == 1, result.err
    changes = json.loads(result.out)["changes"]
    return [
        {
            (member, f"Federated{each['kind']}", each["name"])
            for each in changes
            for member in each["clusters"]
            if each["effect"] == effect
        }
        for effect in ("removed once approved", "removed")
    ]


async def edit_as_foretold(fleet, obj, placement):
    """Change placement, and check that just what `diff` named is held. Return those rows."""
    stored = await obj.get()
    spec = stored["spec"] | {"placement": placement}
    awaiting, _ = await foretold(fleet, obj.kind.federated.manifest(obj.key, spec=spec))
    # Not a PUT, which would lose the race with a write of status.
    await fleet.host.patch(
        obj.kind.federated, obj.key, [{"op": "replace", "path": "/spec", "value": spec}]
    )
    return await held_as_foretold(fleet, awaiting)


async def held_as_foretold(fleet, awaiting):
    rows = await held(fleet, len(awaiting))
    assert {(row["cluster"], row["kind"], row["name"]) for row in rows} == awaiting
    return rows


async def adopted_namespace(fleet, member, placement):
    """A FederatedNamespace whose Namespace the member already had, with a claim and more."""
    name = unique("theirs")
    await member.create(NAMESPACES, NAMESPACES.manifest(Key("", name)))
    await add_claim(member, Key(name, "ledger"))
    await asyncio.gather(*(add_config_map(member, Key(name, f"own-{n}")) for n in range(120)))
    namespace = await fleet.namespace(placement, name)
    await namespace.propagated(member)
    return namespace


async def test_deleting_a_namespace_that_holds_what_is_not_ours_is_held_and_can_be_kept(fleet):
    member = fleet.members[0]
    namespace = await adopted_namespace(fleet, member, on(member))
    home = namespace.key.name
    await add_config_map(member, Key(home, "opted-out"), labels={"kubefed.io/managed": "false"})
    orphan = {"annotations": {"kubefed.io/orphan": "true"}}
    marked = await fleet.create("ConfigMap", Key(home, "marked"), orphan, placement=EVERYWHERE)
    plain = await fleet.create("ConfigMap", Key(home, "plain"), placement=EVERYWHERE)
    for each in (marked, plain):
        await each.propagated(member)

    await namespace.delete()
    entry = await held_for(namespace, member, "Data")
    assert (entry["loss"]["total"], entry["loss"]["data"]) == (123, 1)
    listed = (await fleet.kubefedctl("removals", "list")).out
    assert listed.startswith(
        "Data would be lost (Data):\n"
        f"  {member} FederatedNamespace/{home} -n {home}\n"
        "    deletes PersistentVolumeClaim ledger\n"
    )
    for name in ("marked", "opted-out", "own-119"):
        assert f"deletes ConfigMap {name}\n" in listed
    assert "plain" not in listed

    # The host's Namespace takes every federated object along, and the hold outlives a restart.
    async with fleet.controller.stopped(Signals.SIGKILL):
        await fleet.host.delete(NAMESPACES, Key("", home))
    await member.lacks(*plain.copy)
    await held_for(namespace, member, "Data")
    await fleet.kubefedctl("removals", "keep", member.name)
    await namespace.gone()
    await member.has(*namespace.copy, {MANAGED: None, "status/phase": "Active"})
    await intact(member, CLAIMS, Key(home, "ledger"))
    await member.has(*marked.copy, {MANAGED: None})
    await member.delete(*namespace.copy)


async def test_a_typo_on_a_namespace_removes_nothing_and_is_not_ready(fleet):
    member, label = fleet.members[0], unique("tier")
    namespace = await adopted_namespace(fleet, member, on(member))
    web = await fleet.create("ConfigMap", Key(namespace.key.name, "web"), placement=EVERYWHERE)
    await web.propagated(member)
    async with fleet.labelled({member: {label: "a"}}):
        typos = {"UnknownMember": on(f"{member}x"), "LastCopy": matching(**{f"{label}x": "a"})}
        for reason, placement in typos.items():
            assert len(await edit_as_foretold(fleet, namespace, placement)) == 2
            await held_for(namespace, member, "Data")
            await held_for(web, member, reason)
        target = f"namespace/{namespace.key.name}"
        assert (await fleet.kubefedctl("wait", target, "--timeout=1s", check=False)).code
        await namespace.edit(placement=matching(**{label: "a"}) | {"clusters": None})
        await namespace.edit(placement={"clusterSelector": {"matchLabels": {f"{label}x": None}}})
        for each in (namespace, web):
            await each.ready()
            await intact(member, *each.copy)
        await fleet.clean_up()


async def test_an_approval_covers_what_was_listed_and_no_later_data(fleet):
    first, second, _ = fleet.members
    namespace = await fleet.namespace(on(first, second))
    home = namespace.key.name
    await namespace.propagated(first, second)
    await add_config_map(first, Key(home, "theirs"))
    (row,) = await edit_as_foretold(fleet, namespace, on(second))
    assert (row["reason"], row["loss"]["objects"]) == ("NotOurs", ["ConfigMap theirs"])

    async with fleet.controller.stopped():
        await fleet.kubefedctl("removals", "approve", first.name, f"namespace/{home}")
        await add_claim(first, Key(home, "late"))
    await held_for(namespace, first, "Data")
    await intact(first, *namespace.copy)
    assert (await fleet.kubefedctl("removals", "approve", check=False)).code
    await fleet.kubefedctl("removals", "approve", "--all")
    await going(first, *namespace.copy)


async def test_an_approved_namespace_takes_no_claim_that_is_kept_or_comes_in_a_pause(fleet):
    first, second, _ = fleet.members
    namespace = await fleet.namespace(on(first, second))
    home, target = namespace.key.name, f"namespace/{namespace.key.name}"
    key, template = Key(home, "data"), {"spec": CLAIM}
    claim = await fleet.create(CLAIM_TYPE, key, template=template, placement=on(first))
    await claim.propagated(first)
    await add_config_map(second, Key(home, "theirs"))
    await namespace.edit(placement=on())
    await held_for(namespace, first, "ContentsHeld")
    await held_for(namespace, second, "NotOurs")

    await fleet.kubefedctl("pause", second.name)
    try:
        await fleet.kubefedctl("removals", "approve", "--all", target)
        await namespace.reports({first: "WaitingForRemoval", second: "Paused"})
        await add_claim(second, Key(home, "late"))
    finally:
        await fleet.kubefedctl("resume", second.name)
    await fleet.kubefedctl("removals", "keep", first.name, "pvc/data")
    for member in (first, second):
        await held_for(namespace, member, "Data")
        await intact(member, *namespace.copy)


async def test_what_cannot_be_listed_is_held_until_it_can(fleet):
    member = fleet.members[0]
    namespace = await fleet.namespace(on(member))
    await namespace.propagated(member)
    federated = [kind.target.plural for kind in (*KINDS.values(), STATEFUL_SET, CRD_TYPE)]
    rules = [{"apiGroups": ["*"], "resources": [*federated, CLAIMS.plural], "verbs": ["*"]}]
    async with limited(fleet, member, *rules):
        await namespace.delete()
        assert "endpoints" in (await held_for(namespace, member, "NotListed"))["loss"]["unlisted"]
    await going(member, *namespace.copy)


async def test_a_member_without_aggregated_discovery_is_looked_into_all_the_same(fleet):
    member = fleet.members[0]
    empty, used = await fleet.namespace(on(member)), await fleet.namespace(on(member))
    for each in (empty, used):
        await each.propagated(member)
    await member.create(ROLES, ROLES.manifest(used.key))

    async def as_before_1_27(request):
        return web.json_response(await member.read(request.path))

    async with proxied(fleet, member) as link:
        with link.http.meddling(only(lambda r: r.path in ("/api", "/apis"), as_before_1_27)):
            for each in (empty, used):
                await each.delete()
            entry = await held_for(used, member, "NotOurs")
            assert entry["loss"]["objects"] == [f"Role {used.key.name}"]
            await going(member, *empty.copy)


async def test_what_can_be_brought_back_goes_with_no_approval(fleet):
    first, second, third = fleet.members
    namespace = await fleet.namespace()
    home = namespace.key.name
    web = await fleet.create(
        "Deployment", Key(home, "web"), template=workload(2), placement=EVERYWHERE
    )
    ports = {"spec": {"ports": [{"port": 80}], "selector": {"app": "web"}}}
    await fleet.create("Service", Key(home, "web"), template=ports, placement=EVERYWHERE)
    application = await many(fleet, home, 40, EVERYWHERE)
    await web.ready()
    await holds_copies(first, home, 40)
    await first.has(ENDPOINTS, web.key, {MANAGED: "true"})
    await first.create(LEASES, LEASES.manifest(Key(home, "leader")))

    async with fleet.frozen(third, wait=False):  # a member that stays need not answer
        await web.edit(placement=on(second, third))
        await first.lacks(*web.copy)
    await fleet.readiness(third)
    await asyncio.gather(*(each.edit(placement=on()) for each in application[:20]))
    await asyncio.gather(*(each.delete() for each in application[20:39]))
    await holds_copies(second, home, 1)
    await namespace.delete()
    for member in fleet.members:
        await going(member, *namespace.copy)


async def test_a_selector_that_matches_nobody_keeps_the_last_copy(fleet, namespace):
    first, second, _ = fleet.members
    key = Key(namespace, "web")
    web = await fleet.create("Deployment", key, template=workload(1), placement=on(first))
    await web.ready()
    (row,) = await edit_as_foretold(fleet, web, matching(region="nowhere"))
    assert row["reason"] == "LastCopy"
    await held_for(web, first, "LastCopy")
    await intact(first, *web.copy)
    # The slip was half of a move, which needs nobody.
    await web.edit(placement=on(second))
    await web.propagated(second)


async def test_a_wrong_label_that_deselects_most_of_a_member_is_held(fleet, namespace):
    first, second, _ = fleet.members
    label = unique("tier")
    async with fleet.labelled({first: {label: "a"}, second: {label: "a"}}):
        objects = await many(fleet, namespace, 36, matching(**{label: "a"}))
        await asyncio.gather(*(each.propagated(first, second) for each in objects))
        cluster = await fleet.host.get(CLUSTERS, system(first.name))
        labels = cluster["metadata"]["labels"] | {label: "b"}
        awaiting, gone = await foretold(
            fleet, CLUSTERS.manifest(Key.of(cluster), {"labels": labels})
        )
        assert (len(awaiting), gone) == (36, set())
        await fleet.label(first, {label: "b"})
        rows = await held_as_foretold(fleet, awaiting)
        assert {row["reason"] for row in rows} == {"MostOfMember"}

        await fleet.kubefedctl("removals", "approve", first.name, "configmap/x0")
        await fleet.kubefedctl("removals", "keep", first.name, "configmap/x1", "-n", namespace)
        for each in objects[:2]:
            await each.propagated(second)
        assert await first.find(*objects[0].copy) is None
        await first.has(*objects[1].copy, {MANAGED: None})
        await held(fleet, 34)
        await fleet.clean_up()


async def test_one_tenants_mass_removal_holds_up_no_other(fleet, namespace):
    member, other = fleet.members[0], (await fleet.namespace()).key.name
    theirs = await many(fleet, namespace, 101, on(member))
    ours = await many(fleet, other, 3, on(member))
    await asyncio.gather(*(each.propagated(member) for each in (*theirs, *ours)))
    emptied = [
        e.kind.federated.manifest(e.key, spec={"placement": on()}) for e in (*theirs, ours[0])
    ]
    awaiting, gone = await foretold(fleet, *emptied)
    assert (len(awaiting), len(gone)) == (101, 1)

    async with fleet.controller.stopped():  # so that both changes are judged together
        await asyncio.gather(*(each.edit(placement=on()) for each in (*theirs, ours[0])))
    assert {row["reason"] for row in await held_as_foretold(fleet, awaiting)} == {"TooMany"}
    await ours[1].edit(placement=on())
    await ours[2].delete()
    await holds_copies(member, other, 0)
    await holds_copies(member, namespace, 101)


async def test_claims_that_would_go_with_a_copy_hold_it(fleet, namespace):
    first, second, _ = fleet.members
    template = workload()
    template["spec"] |= {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    template["spec"] |= {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]}
    template["spec"]["replicas"] = 1
    both = on(first, second)
    db = await fleet.create(STATEFUL_SET, Key(namespace, "db"), template=template, placement=both)
    await first.has(CLAIMS, Key(namespace, "data-db-0"), {"metadata/ownerReferences/0/name": "db"})
    await db.propagated(first, second)
    (row,) = await edit_as_foretold(fleet, db, on(second))
    assert (row["reason"], row["loss"]["objects"]) == ("Data", ["PersistentVolumeClaim data-db-0"])

    # As an operator's object does: it owns a workload, which owns a claim.
    top = await fleet.create("ConfigMap", Key(namespace, "top"), placement=on(first))
    claim = await fleet.create(
        CLAIM_TYPE, Key(namespace, "c"), template={"spec": CLAIM}, placement=on(first)
    )
    owner = await first.has(*top.copy)
    for add in (add_config_map, add_claim):
        identity = {name: owner["metadata"][name] for name in ("name", "uid")}
        references = [{"apiVersion": "v1", "kind": "ConfigMap", **identity}]
        owner = await add(first, Key(namespace, "owned"), ownerReferences=references)
    await claim.propagated(first)
    for each in (top, claim):
        await each.delete()
        await held_for(each, first, "Data")

    for each in (db, top, claim):
        await intact(first, *each.copy)
        await each.annotate(DISPOSABLE)
        await first.lacks(*each.copy)


async def test_a_crd_is_deleted_only_if_it_has_no_objects(fleet):
    first, second, _ = fleet.members
    gadgets = Resource(f"{unique('g')}.example.com", "v1", "gadgets", "Gadget")
    template = {"spec": custom.definition(gadgets)["spec"]}
    crd = await fleet.create(
        CRD_TYPE, Key("", gadgets.name), template=template, placement=on(first, second)
    )
    await crd.ready()
    await eventually(lambda: first.create(gadgets, gadgets.manifest(Key("default", "theirs"))))
    await crd.delete()
    await second.lacks(*crd.copy)
    assert (await held_for(crd, first, "Data"))["loss"]["objects"] == ["Gadget default/theirs"]
    await first.delete(gadgets, Key("default", "theirs"))
    await crd.gone()


async def test_deleting_a_federated_crd_with_many_objects_is_held(fleet, namespace):
    member, templates = fleet.members[0], Resource("", "v1", "limitranges", "LimitRange")
    kind = FederatedType.wrapping(templates)

    async def all_are_terminating():
        assert all(
            "deletionTimestamp" in e["metadata"] for e in await fleet.host.items(kind.federated)
        )

    await fleet.kubefedctl("enable", kind.name)
    try:
        other = (await fleet.namespace()).key.name
        sizes = {namespace: 120, other: 30}
        for home, count in sizes.items():
            await many(fleet, home, count, on(member), kind)
            await holds_copies(member, home, count, resource=templates)
        # A busy server may pause between deletions, which would make them two changes.
        async with fleet.controller.stopped():
            await fleet.host.delete(CRDS, Key("", kind.federated.name))
            await eventually(all_are_terminating)
        assert {row["reason"] for row in await held(fleet, 150)} == {"TooManyDeletions"}
        await fleet.kubefedctl("removals", "keep", "--all")
        await fleet.host.lacks(CRDS, Key("", kind.federated.name))
        for home, count in sizes.items():
            left = await member.items(templates, home, "!kubefed.io/managed")
            assert len(left) == count
    finally:
        fleet.created = [each for each in fleet.created if each.kind != kind]
        await fleet.host.delete(TYPE_CONFIGS, system(kind.name))


async def test_a_copy_that_its_object_never_recorded_is_held(fleet):
    """As after restoring the host from before the namespace was placed on the second member."""
    first, second, _ = fleet.members
    namespace = await fleet.namespace(on(first))
    await namespace.propagated(first)
    snapshot = await namespace.get()
    await namespace.edit(placement=on(first, second))
    await namespace.propagated(first, second)
    async with fleet.controller.stopped():
        del snapshot["metadata"]["managedFields"]
        snapshot["metadata"]["resourceVersion"] = (await namespace.get())["metadata"][
            "resourceVersion"
        ]
        await fleet.host.replace(namespace.kind.federated, snapshot)
        awaiting, _ = await foretold(
            fleet, namespace.kind.federated.manifest(namespace.key, spec=snapshot["spec"])
        )
    await held_for(namespace, second, "NotRecorded")
    await held_as_foretold(fleet, awaiting)
    await intact(second, *namespace.copy)


async def test_joining_again_without_labels_is_foretold_and_held(fleet, spare_cluster):
    guest, label = spare_cluster, unique("tier")
    first, join = fleet.members[0], ("join", guest.name)
    await fleet.kubefedctl(*join, f"--cluster-labels={label}=a")
    try:
        async with fleet.labelled({first: {label: "a"}}):
            namespace = await fleet.namespace(matching(**{label: "a"}))
            home = namespace.key.name
            obj = await fleet.create(
                "ConfigMap", Key(home, "x"), template=data(a="1"), placement=EVERYWHERE
            )
            await obj.propagated(first, guest)
            async with fleet.controller.stopped():
                await fleet.kubefedctl("unjoin", guest.name)
                await fleet.create("ConfigMap", Key(home, "new"), placement=EVERYWHERE)
                await fleet.create(
                    "ConfigMap", Key(home, "taken"), template=data(a="1"), placement=EVERYWHERE
                )
                await add_config_map(guest, Key(home, "taken"))
                right = (
                    await fleet.kubefedctl(*join, f"--cluster-labels={label}=a", "--dry-run")
                ).out
                assert f"ConfigMap {home}/new in {guest}: created" in right
                assert (
                    f"ConfigMap {home}/taken in {guest}: adopted\n  it exists and is not ours"
                    in right
                )
                await guest.delete(CONFIG_MAPS, Key(home, "taken"))
                wrong = (await fleet.kubefedctl(*join, "--dry-run")).out
                assert f"Namespace {home} in {guest}: removed once approved" in wrong
                await fleet.kubefedctl(*join)
            for each in (namespace, obj):
                await held_for(each, guest, "NotRecorded")
                await intact(guest, *each.copy)

            # Retiring it deletes our copies, but not the Namespace that has gained a claim.
            await fleet.label(guest, {label: "a"})
            await obj.propagated(first, guest)
            await namespace.propagated(first, guest)
            await add_claim(guest, Key(home, "ledger"))
            retired = await fleet.kubefedctl("unjoin", guest.name, "--delete-resources")
            assert f"Namespace {home} stays behind: data would go with it" in retired.err
            assert await guest.find(*obj.copy) is None
            await intact(guest, *namespace.copy)
            await guest.delete(*namespace.copy)
            await fleet.clean_up()
    finally:
        await fleet.kubefedctl("unjoin", guest.name, check=False)


async def test_a_move_keeps_the_old_copies_until_the_new_ones_are_healthy(fleet, namespace):
    first, second, third = fleet.members
    both = on(first, third)
    web = await fleet.create(
        "Deployment", Key(namespace, "web"), template=workload(1), placement=both
    )
    settings = await fleet.create("ConfigMap", Key(namespace, "settings"), placement=both)
    await web.ready()
    await settings.ready()

    async def still_there():
        for each in (web, settings):
            await intact(first, *each.copy)

    stuck = {"path": "/spec/template", "value": nowhere(workload(1))["spec"]["template"]}
    await fleet.kubefedctl("pause", second.name)
    try:
        overrides = [{"clusterName": second.name, "clusterOverrides": [stuck]}]
        await web.edit(placement=on(second, third), overrides=overrides)
        await settings.edit(placement=on(second, third))
        await web.reports({first: "WaitingForRemoval", second: "Paused", third: None})
    finally:
        await fleet.kubefedctl("resume", second.name)
    await web.reports({first: "WaitingForRemoval", second: None, third: None})
    await fleet.controller.restart()

    async def explained():
        waiting = {first: "WaitingForRemoval", second: None, third: None}
        assert f"the one in {second} is healthy" in message(await web.reports(waiting), first)
        assert "deployments.apps/web has moved" in message(await settings.reports(waiting), first)

    await eventually(explained)
    await consistently(still_there, 1)
    # The plan now spares the Deployment, whose ConfigMap must stay all the same.
    await web.edit(overrides=[override(second, ("/no/parent", 1))])
    await web.reports({first: "WaitingForRemoval", second: "ApplyOverridesFailed", third: None})
    await consistently(still_there, 1)
    await web.edit(overrides=None)
    for each in (web, settings):
        await each.propagated(second, third)
        assert await first.find(*each.copy) is None
    await fleet.host.has(
        web.kind.federated, web.key, {"metadata/annotations/kubefed.io~1moving-to": None}
    )


async def test_a_move_to_a_dead_member_keeps_the_only_copy(fleet, namespace):
    first, ghost = fleet.members[0], unique("ghost")
    spec = {"apiEndpoint": first.connection.server, "secretRef": {"name": "missing"}}
    await fleet.host.create(CLUSTERS, CLUSTERS.manifest(system(ghost), spec=spec))
    try:
        obj = await fleet.create("ClusterRole", Key("", unique("x")), placement=on(first))
        await obj.propagated(first)
        await obj.edit(placement=on(ghost))
        await obj.reports({first: "WaitingForRemoval", ghost: "ClusterNotReady"})
        await consistently(lambda: intact(first, *obj.copy), 1)
    finally:
        await fleet.host.delete(CLUSTERS, system(ghost))


async def test_holds_and_approvals_in_their_first_stored_form_count(fleet, namespace):
    member = fleet.members[0]
    plain = await fleet.create("ConfigMap", Key(namespace, "plain"), placement=on(member))
    claim = await fleet.create(
        CLAIM_TYPE, Key(namespace, "c"), template={"spec": CLAIM}, placement=on(member)
    )
    for each in (plain, claim):
        await each.propagated(member)
    async with fleet.controller.stopped():
        for each in (plain, claim):
            stored = (await each.edit(placement=on()))["metadata"]
            entry = {"name": member.name, "status": "RemovalHeld", "health": "Progressing"}
            status = {"observedGeneration": stored["generation"], "clusters": [entry]}
            await fleet.host.set_status(each.kind.federated, each.key, stored["uid"], status)
        await claim.annotate({"kubefed.io/approved-removals": member.name})
    await member.lacks(*claim.copy)
    await held_for(plain, member, "TooMany")
    await intact(member, *plain.copy)


async def test_status_stays_small_whatever_placement_names(fleet, namespace):
    member = fleet.members[0]
    for name, unknown in {"many": map(str, range(40_000)), "long": ["x" * 900_000]}.items():
        obj = await fleet.create("ConfigMap", Key(namespace, name), placement=on(member))
        await obj.propagated(member)
        await obj.edit(placement=on(*unknown))
        await held_for(obj, member, "UnknownMember")
        assert len(json.dumps((await obj.get())["status"])) < 5000
        await obj.edit(placement=on(member))  # or each write of the clean-up would cost a second
