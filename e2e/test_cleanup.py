"""Cleanup policies: what goes, what stays, and whose rights count."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from signal import Signals

import pytest
import yaml

from e2e.harness import custom
from e2e.harness.cleanup import (
    JUNK,
    RARELY,
    Policies,
    junk,
    may,
    proxied_host,
    pruning_crd,
    type_of,
)
from e2e.harness.faults import proxied
from e2e.harness.federated import KINDS, on
from e2e.harness.fleet import system, unique
from e2e.harness.proxy import refusal
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.cleanup import sources
from kubefed_py.cleanup.calls import ApiRequest
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.host import HostLookup
from kubefed_py.cleanup.models import CLUSTER_POLICIES
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.protection import SystemNamespaceUse
from kubefed_py.cleanup.sources import ClusterObjectSource
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import CONFIG_MAPS, EVENTS, NAMESPACES, PODS, SECRETS
from kubefed_py.kube.discovery import discover, survey
from kubefed_py.objects import Key, Resource

CONFIG_MAP_RIGHTS = may("list delete", "configmaps")
SAMPLE = Path(__file__).parents[1] / "config/samples/cleanup.yaml"


@pytest.fixture
async def policies(fleet):
    async with Policies(fleet) as made:
        yield made


@pytest.fixture(scope="module", autouse=True)
async def every_minute(shared_fleet):
    """Made first and looked at last, so that its minute passes during the other tests."""
    async with Policies(shared_fleet) as made:
        yield await made.create("", schedule="* * * * *", match={}, host=True)


async def litter(cluster, namespace, *named, **metadata):
    for name in named:
        await cluster.create(
            CONFIG_MAPS, CONFIG_MAPS.manifest(Key(namespace, name), JUNK | metadata)
        )


async def junk_in(cluster, namespace):
    return {Key.of(each).name for each in await cluster.items(CONFIG_MAPS, namespace, "junk")}


async def previewed(fleet, policy):
    shown = await fleet.kubefedctl("cleanup", "preview", "-f-", "-ojson", stdin=json.dumps(policy))
    return {(each["cluster"], each["namespace"], each["name"]) for each in json.loads(shown.out)}


def when(key, operator, value):
    return {"all": [{"key": key, "operator": operator, "value": value}]}


async def test_a_due_policy_deletes_what_preview_listed_once_despite_a_frozen_member_and_a_crash(
    fleet, namespace, policies
):
    first, second, frozen = fleet.members
    other = await fleet.namespace(on(*fleet.members))
    copy = await fleet.create(
        "ConfigMap",
        Key(namespace, "copy"),
        placement=on(*fleet.members),
        template={"metadata": JUNK},
    )
    for each in (other, copy):
        await each.propagated(*fleet.members)
    for member in fleet.members:
        await litter(member, namespace, "old", f"of-{member.name}", "keep-me")
        await litter(member, other.key.name, "old")
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)
    policy = await policies.create(
        namespace, schedule="@yearly", exclude={"any": [{"resources": {"name": "keep-*"}}]}
    )

    async def present():
        return {
            (member.name, home, name)
            for member in fleet.members
            for home in (namespace, other.key.name)
            for name in await junk_in(member, home)
        }

    before, listed = await present(), await previewed(fleet, policy)
    assert listed == {
        (m.name, namespace, n) for m in fleet.members for n in ("old", f"of-{m.name}")
    }
    await policies.reports(policy, {"runs": 0, "conditions/0/status": "True"})
    async with fleet.frozen(frozen):
        years_ago = {"status": {"lastExecutionTime": "2020-01-01T00:00:00Z"}}
        await fleet.host.patch(type_of(policy), Key.of(policy), years_ago, "status")
        status = await policies.reports(policy, {f"clusters/{n}/state": "Done" for n in (0, 1)})
        assert status["clusters"][2]["deleted"] == 0
        page = await fleet.controller.fetch("metrics", "/metrics")
        assert (
            f'kubefed_cleanup_deleted_total{{cluster="{second.name}",policy_name="{Key.of(policy).name}"'
            in page
        )
        async with fleet.controller.stopped(Signals.SIGKILL):
            await litter(first, namespace, "later")
    status = await policies.reports(policy, {"clusters/2/state": "Done", "runs": 1})
    assert [(e["matched"], e["deleted"], e["failed"]) for e in status["clusters"]] == [
        (2, 2, 0)
    ] * 3
    assert (
        status["nextExecutionTime"]
        > status["lastExecutionTime"]
        >= policy["metadata"]["creationTimestamp"]
    )
    assert await present() == before - listed | {(first.name, namespace, "later")}
    events = await fleet.host.items(EVENTS, namespace)
    assert ("Normal", f"{first.name}: run 1 deleted 2") in {
        (e["type"], e["message"]) for e in events
    }


async def test_a_host_policy_expires_a_federated_namespace_and_its_copies_leave(fleet, policies):
    kind = KINDS["Namespace"].federated
    old, fresh = [await fleet.namespace(on(*fleet.members)) for _ in range(2)]
    inside = await fleet.create(
        "ConfigMap", Key(old.key.name, "a"), placement=on(*fleet.members), template={}
    )
    for each, born in (
        (old, "2020-01-01T00:00:00Z"),
        (fresh, (await fresh.get())["metadata"]["creationTimestamp"]),
    ):
        await fleet.host.patch(kind, each.key, {"metadata": JUNK | {"annotations": {"born": born}}})
    for each in (inside, fresh):
        await each.propagated(*fleet.members)
    await policies.grant("", may("list delete", kind.plural, kind.group))
    age = "{{ time_since('', target.metadata.annotations.born, '') }}"
    policy = await policies.create(
        "", host=True, match=junk(kind.kind), conditions=when(age, "GreaterThan", "72h")
    )
    assert await previewed(fleet, policy) == {("host", *old.key)}
    shown = await fleet.kubefedctl("cleanup", "run", Key.of(policy).name)
    assert shown.out.splitlines()[1].split() == ["host", "Done", "1", "1", "0", "0"]
    for member in fleet.members:
        await member.lacks(*inside.copy)
        left = await member.find(*old.copy)
        assert left is None or "deletionTimestamp" in left["metadata"]
        await member.has(*fresh.copy, {"status/phase": "Active"})


async def test_hazard_a_policy_has_only_its_accounts_rights(fleet, namespace, policies):
    member = fleet.members[0]
    await litter(member, namespace, "a", "b")
    await member.create(SECRETS, SECRETS.manifest(Key(namespace, "a"), stringData={"k": "v"}))
    policy = await policies.create(namespace, placement=on(member))
    assert f"{policies.account} may not list configmaps" in await policies.refusal(
        policy, "Forbidden"
    )
    await policies.grant(
        namespace, may("list", "configmaps"), may("delete", "configmaps", resourceNames=["a"])
    )
    with pytest.raises(KubeFedError, match=r"was not run.*may not delete configmaps"):
        await policies.run(policy)

    def reading(path):
        call = {"urlPath": f"/api/v1/namespaces/{path}", "jmesPath": "data.k", "default": "dg=="}
        return {
            "context": [{"name": "s", "apiCall": call}],
            "conditions": when("{{ s }}", "Equals", "dg=="),
        }

    await policies.edit(policy, match=junk(names=["a"]), **reading(f"{namespace}/secrets/a"))
    with pytest.raises(KubeFedError, match=r"was not run.*may not get secrets"):
        await policies.run(policy)
    for path, cause in {
        f"{namespace}/secrets/{{{{ target.metadata.name }}}}": "may not get what the call names",
        "{{ 'kube-system' }}/secrets/a": "must stay in namespace",
    }.items():
        await policies.edit(policy, **reading(path))
        assert cause in (await policies.run(policy))[member.name].message
    assert await junk_in(member, namespace) == {"a", "b"}

    await policies.edit(policy, **reading(f"{namespace}/{{{{ target.metadata.uid }}}}/a"))
    message = (await policies.run(policy))[member.name].message
    assert "may not get" in message
    assert (await member.get(CONFIG_MAPS, Key(namespace, "a")))["metadata"]["uid"] not in message

    await policies.grant(namespace, may("get", "secrets"))
    await policies.edit(policy, **reading(f"{namespace}/secrets/a"))
    await policies.run(policy)
    assert await junk_in(member, namespace) == {"b"}


async def test_rights_are_checked_for_a_kind_that_only_a_member_has(fleet, namespace, policies):
    member, gizmos = fleet.members[0], Resource("cleanup.example.com", "v1", "gizmos", "Gizmo")
    await custom.install(member, custom.definition(gizmos))
    try:
        await member.create(gizmos, gizmos.manifest(Key(namespace, "a"), JUNK))

        async def discovered():
            assert gizmos in [each.resource for each in await discover(member)]

        await eventually(discovered)
        policy = await policies.create(namespace, match=junk("Gizmo"))
        result = await policies.run(policy)
        assert (result[member.name].state, result[member.name].deleted) == ("Failed", 0)
        assert result[fleet.members[1].name].message == "has no kind Gizmo"
        await policies.grant(namespace, may("list delete", gizmos.plural, gizmos.group))
        assert (await policies.run(policy))[member.name].deleted == 1
    finally:
        await custom.uninstall(member, gizmos.name)


async def test_each_brake_holds(fleet, policies):
    free, paused, outside = fleet.members
    federated = await fleet.namespace(on(free, paused))
    await federated.propagated(free, paused)
    namespace = federated.key.name
    await outside.create(NAMESPACES, NAMESPACES.manifest(Key("", namespace)))
    for member in fleet.members:
        await litter(member, namespace, "a", "b")
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)
    policy = await policies.create(namespace, dryRun=True)

    async def run(**spec):
        await policies.edit(policy, **spec)
        return [
            (each.state, each.matched, each.deleted)
            for each in (await policies.run(policy)).values()
        ]

    async def pause(value):
        notes = {"metadata": {"annotations": {names.PAUSED_ANNOTATION: value}}}
        await fleet.host.patch(CLUSTERS, system(paused.name), notes)

    assert await run() == [("Done", 2, 0)] * 2
    assert await run(dryRun=False, maxDeletions=1) == [("OverLimit", 2, 0)] * 2
    assert "OverLimit" in await policies.refusal(policy, "CheckClusters")
    with pytest.raises(KubeFedError, match="is suspended"):
        await run(suspend=True)
    await pause("true")
    try:

        async def noticed():
            assert "is paused" in str(
                (await fleet.host.get(CLUSTERS, system(paused.name)))["status"]
            )

        await eventually(noticed)
        assert await run(suspend=False, maxDeletions=2) == [("Done", 2, 2), ("Skipped", 0, 0)]
        assert (
            await previewed(fleet, policy | {"spec": policy["spec"] | {"dryRun": False}}) == set()
        )
    finally:
        await pause(None)
        await fleet.readiness(paused)
    assert [len(await junk_in(member, namespace)) for member in fleet.members] == [0, 2, 2]
    await outside.delete(NAMESPACES, Key("", namespace))


async def test_a_delete_is_only_for_the_object_that_was_judged_and_an_outage_is_retried(
    fleet, namespace, policies
):
    member, sent, outages = fleet.members[0], [], ["list"]
    await litter(member, namespace, "edited", "replaced", "refused", "plain")
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)

    async def meddle(request):
        key = Key(namespace, request.path.rpartition("/")[2])
        if request.path == CONFIG_MAPS.collection(namespace) and outages:
            return refusal(503, f"cannot {outages.pop()} now")
        if request.method != "DELETE" or request.path != CONFIG_MAPS.path(key):
            return None
        sent.append(await request.json())
        if key.name == "edited":
            await member.patch(CONFIG_MAPS, key, {"data": {"in": "use"}})
        elif key.name == "replaced":
            await member.delete(CONFIG_MAPS, key)
            await litter(member, namespace, key.name)
        return refusal(403, "a webhook objects") if key.name == "refused" else None

    async with proxied(fleet, member) as link:
        probe = await fleet.create("Secret", Key(namespace, "a"), placement=on(member), template={})
        await probe.propagated(member)
        policy = await policies.create(
            namespace, placement=on(member), deletionPropagationPolicy="Background"
        )
        with link.http.meddling(meddle):
            await policies.run(policy)
            (entry,) = (await policies.reports(policy, {"clusters/0/state": "Failed"}))["clusters"]
    assert [entry[count] for count in ("matched", "deleted", "failed", "spared")] == [4, 1, 1, 2]
    assert "a webhook objects" in entry["message"]
    assert await junk_in(member, namespace) == {"edited", "replaced", "refused"}
    assert {(*each["preconditions"], each["propagationPolicy"]) for each in sent} == {
        ("uid", "resourceVersion", "Background")
    }


async def test_a_policy_that_takes_everything_leaves_the_system_alone(fleet, policies):
    member, holder = fleet.members[0], await fleet.namespace(on(fleet.members[0]))
    await holder.propagated(member)
    namespace = holder.key.name
    copy = await fleet.create("ConfigMap", Key(namespace, "a"), placement=on(member), template={})
    await copy.propagated(member)
    await litter(member, namespace, "stray")
    kinds = ["Namespace", "ConfigMap", "Secret", "ServiceAccount", "ClusterRoleBinding"]
    spec = {
        "schedule": "@daily",
        "placement": on(member),
        "match": {"any": [{"resources": {"kinds": kinds}}]},
    }
    listed = await previewed(fleet, CLUSTER_POLICIES.manifest(Key("", "all"), spec=spec))
    assert (member.name, namespace, "stray") in listed
    assert not listed & {(member.name, namespace, "a"), (member.name, "", namespace)}
    assert not [
        each for each in listed if each[1].startswith("kube-") or "kubefed-controller" in each[2]
    ]


@asynccontextmanager
async def matching_namespaces(cluster, policies, count, **spec):
    """Namespaces in one cluster, and a policy that takes them."""
    named = [unique("doomed") for _ in range(count)]
    for name in named:
        await cluster.create(NAMESPACES, NAMESPACES.manifest(Key("", name), JUNK))
    await policies.grant("", may("list delete", "namespaces"))
    spec = {"placement": on(cluster), "match": junk("Namespace", names=named), **spec}
    try:
        yield await policies.create("", **spec), *named
    finally:
        for name in named:
            await cluster.delete(NAMESPACES, Key("", name))


async def test_a_host_that_is_a_member_keeps_the_namespaces_of_federated_objects(fleet, policies):
    await fleet.kubefedctl("join", "itself", "--cluster-context", fleet.host.name)
    try:
        async with matching_namespaces(
            fleet.host, policies, 2, placement=on("itself"), dryRun=True
        ) as (policy, holder, empty):
            obj = await fleet.create("ConfigMap", Key(holder, "a"), placement=on(), template={})
            assert await previewed(fleet, policy) == {("itself", "", empty)}
            usual = {part: policy["spec"][part] for part in ("schedule", "match")}
            for_host = policy | {"spec": usual | {"host": True}}
            assert {each[2] for each in await previewed(fleet, for_host)} == {holder, empty}
            await obj.delete()
            # Under the scope Namespaced, it is told from other members.
            lookup = HostLookup(fleet.host, names.SYSTEM_NAMESPACE, names.SYSTEM_NAMESPACE)
            read = Policy.read(Key.of(policy), policy["spec"])
            for cluster, use in (
                (fleet.host, SystemNamespaceUse.FEDERATED),
                (fleet.members[0], SystemNamespaceUse.COPIES),
            ):
                source = ClusterObjectSource(lambda cluster=cluster: cluster)
                assert (await lookup.protection(read, source)).use is use
    finally:
        await fleet.kubefedctl("unjoin", "itself", "--cluster-context", fleet.host.name)


async def test_the_owners_of_a_copy_stay(fleet, namespace, policies):
    member, owners = fleet.members[0], []
    copy = await fleet.create("Secret", Key(namespace, "a"), placement=on(member), template={})
    await copy.propagated(member)
    for name in ("grandparent", "parent"):
        await litter(member, namespace, name, ownerReferences=owners)
        uid = (await member.get(CONFIG_MAPS, Key(namespace, name)))["metadata"]["uid"]
        owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}]
    await member.patch(*copy.copy, {"metadata": {"ownerReferences": owners}})
    await litter(member, namespace, "stray")
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)
    await policies.run(await policies.create(namespace, placement=on(member)))
    assert await junk_in(member, namespace) == {"grandparent", "parent"}


async def test_dependents_go_too_unless_orphaned_and_what_is_unmanaged_stays(
    fleet, namespace, policies
):
    member, jobs = fleet.members[0], KINDS["Job"].target
    unmanaged = {"labels": JUNK["labels"] | {names.MANAGED_LABEL: "false"}}
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}

    async def job_with_pod(name, of_job=JUNK, of_pod=JUNK):
        key, spec = Key(namespace, name), {"suspend": True, "template": {"spec": pod}}
        uid = (await member.create(jobs, jobs.manifest(key, of_job, spec=spec)))["metadata"]["uid"]
        owners = [{"apiVersion": jobs.api_version, "kind": jobs.kind, "name": name, "uid": uid}]
        await member.create(
            PODS, PODS.manifest(key, of_pod | {"ownerReferences": owners}, spec=pod)
        )
        return key

    await policies.grant(namespace, may("list delete", jobs.plural, jobs.group))
    policy = await policies.create(namespace, placement=on(member), match=junk("Job"))
    plain = await job_with_pod("plain")
    await policies.run(policy)
    await member.lacks(PODS, plain)

    await job_with_pod("unmanaged", of_job=unmanaged)
    await job_with_pod("owner", of_pod=unmanaged)
    assert (await policies.run(policy))[member.name].matched == 0

    orphaned = await job_with_pod("orphaned")
    await policies.edit(policy, deletionPropagationPolicy="Orphan")
    await policies.run(policy)
    await member.lacks(jobs, orphaned)
    await member.has(PODS, orphaned, {"metadata/deletionTimestamp": None})


async def test_nothing_is_deleted_while_pauses_cannot_be_watched(
    fleet, namespace, policies, tmp_path
):
    member, failing = fleet.members[0], {CLUSTERS.plural, CONFIGS.plural}
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)
    targets = {member: {"placement": on(member)}, fleet.host: {"host": True}}
    made = {}
    for cluster, target in targets.items():
        await litter(cluster, namespace, "a")
        made[cluster] = await policies.create(namespace, **target)

    async def meddle(request):
        if "watch" in request.query and request.path.rpartition("/")[2] in failing:
            return refusal(500, "cannot watch now")
        return None

    async with proxied_host(fleet, meddle, tmp_path):
        for cluster, policy in made.items():
            (result,) = (await policies.run(policy)).values()
            assert (result.state, await junk_in(cluster, namespace)) == ("Retrying", {"a"})
            assert "cannot be watched" in result.message
    for policy in made.values():
        await policies.reports(policy, {"clusters/0/state": "Done", "clusters/0/deleted": 1})


async def test_a_namespace_is_checked_again_just_before_it_is_deleted(fleet, namespace, policies):
    member = fleet.members[0]
    async with (
        proxied(fleet, member) as link,
        matching_namespaces(member, policies, 2) as (policy, *named),
    ):
        probe = await fleet.create("Secret", Key(namespace, "a"), placement=on(member), template={})
        await probe.propagated(member)

        async def meddle(request):
            if request.method == "DELETE" and request.path.endswith(min(named)):
                await litter(member, max(named), "late", labels={names.MANAGED_LABEL: "true"})

        with link.http.meddling(meddle):
            result = (await policies.run(policy))[member.name]
        assert (result.matched, result.deleted, result.spared) == (2, 1, 1)
        await member.has(NAMESPACES, Key("", max(named)), {"status/phase": "Active"})


async def test_a_federated_kind_whose_discovery_fails_spares_namespaces(fleet, policies):
    member, group = fleet.members[0], "down.example.com"
    services = Resource("apiregistration.k8s.io", "v1", "apiservices", "APIService", False)
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": "default", "name": "absent"}
    # The config is invalid too: its name does not fit its target.
    config = KINDS["ConfigMap"].manifest(names.SYSTEM_NAMESPACE)
    config["metadata"]["name"] = f"things.{group}"

    async def failing():
        assert group in (await survey(member)).failed_groups

    async with matching_namespaces(member, policies, 1, dryRun=True) as (policy, _):
        await member.create(services, services.manifest(Key("", f"v1.{group}"), spec=spec))
        try:
            await eventually(failing)
            assert (await policies.run(policy))[member.name].matched == 1
            await policies.put(TYPE_CONFIGS, config)
            result = (await policies.run(policy))[member.name]
        finally:
            await member.delete(services, Key("", f"v1.{group}"))
    assert (result.matched, result.spared) == (0, 1)
    assert f"discovery of {group} failed" in result.message


async def test_the_answers_that_a_sweep_holds_share_one_bound(fleet, namespace, monkeypatch):
    member, path = fleet.members[0], CONFIG_MAPS.collection(namespace)
    await litter(member, namespace, *"abcde", annotations={"a": "x" * 10_000})
    monkeypatch.setattr(sources, "_HELD_REPLIES", 80_000)
    monkeypatch.setattr(sources, "_PAGE", 2)
    source = ClusterObjectSource(lambda: member)

    async def count(entry_name, limit):
        call = ApiRequest.read(f"{path}?labelSelector=junk&limit={limit}", None, "")
        return len((await source.reply(call, entry_name))["items"])

    assert [await count("first", limit) for limit in (3, 0, 999)] == [3, 5, 5]
    with pytest.raises(PolicyEvaluationError, match="together"):
        await count("second", 0)
    assert await count("second", 1) == 1
    assert len(await member.transport.request("GET", path, most=100)) == 100


async def test_a_requested_run_does_not_take_over_an_earlier_sweep(fleet, namespace, policies):
    member, listed, go_on = fleet.members[0], asyncio.Event(), asyncio.Event()
    await litter(member, namespace, "early")
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)

    async def meddle(request):
        if request.method == "DELETE" and f"/{namespace}/configmaps/" in request.path:
            listed.set()
            await go_on.wait()

    async with proxied(fleet, member) as link, asyncio.TaskGroup() as group:
        probe = await fleet.create("Secret", Key(namespace, "a"), placement=on(member), template={})
        await probe.propagated(member)
        policy = await policies.create(namespace, placement=on(member))
        with link.http.meddling(meddle):
            group.create_task(policies.run(policy))
            await listed.wait()
            await litter(member, namespace, "late")
            second = group.create_task(policies.run(policy))
            await policies.reports(policy, {"runs": 2})
            go_on.set()
            await second
        assert await junk_in(member, namespace) == set()


async def test_a_global_entry_on_the_host_is_evaluated_in_each_member(fleet, namespace, policies):
    entries = Resource(
        "kyverno.io", "v2alpha1", "globalcontextentries", "GlobalContextEntry", False
    )
    await custom.install(fleet.host, custom.definition(entries))
    try:
        listed = {
            "kubernetesResource": {"version": "v1", "resource": "secrets", "namespace": namespace}
        }
        await fleet.host.create(entries, entries.manifest(Key("", "secrets"), spec=listed))
        for member in fleet.members:
            await litter(member, namespace, "a")
        await fleet.members[1].create(SECRETS, SECRETS.manifest(Key(namespace, "a")))
        await policies.grant(
            namespace, CONFIG_MAP_RIGHTS, may("list", "secrets"), home=names.SYSTEM_NAMESPACE
        )
        policy = await policies.create(
            "",
            placement=on(*fleet.members),
            match=junk(namespaces=[namespace]),
            context=[
                {
                    "name": "used",
                    "globalReference": {"name": "secrets", "jmesPath": "[].metadata.name"},
                }
            ],
            conditions=when("{{ target.metadata.name }}", "AllNotIn", "{{ used }}"),
        )
        assert [each.deleted for each in (await policies.run(policy)).values()] == [1, 0, 1]
    finally:
        await custom.uninstall(fleet.host, entries.name)


async def test_status_says_why_a_policy_is_refused(fleet, namespace, policies):
    service = {"name": "s", "apiCall": {"service": {"url": "https://example.invalid"}}}
    for cause, spec in {
        "spec.schedule": {"schedule": "0 0 30 2 *"},
        "subjects": {"match": {"any": [{"subjects": [{"kind": "User", "name": "a"}]}]}},
        "configMap": {"context": [{"name": "c", "configMap": {"name": "a"}}]},
        "apiCall.service is refused": {"context": [service]},
        "spec.placement: is required": {"placement": None},
    }.items():
        assert cause in await policies.refusal(await policies.create(namespace, **spec), "Invalid")
    tokens = {"name": "s", "apiCall": {"urlPath": "/api/v1/secrets"}}
    prying = await policies.create("", match={}, context=[tokens])
    assert "Secrets in system namespaces" in await policies.refusal(prying, "Invalid")
    homeless = await policies.create("kube-public")
    assert "FederatedNamespace" in await policies.refusal(homeless, "NamespaceNotFederated")


async def test_a_policy_with_an_unknown_field_is_invalid(fleet, namespace, policies):
    expression = {"key": "a", "operator": "Exists", "value": "b"}
    for field, spec in {
        "spec.dryrun": {"dryrun": True},
        "spec.condition": {"condition": when("a", "Equals", "b")},
        "spec.match.any[0].resources.nmes": {"match": junk(nmes=["a"])},
        "spec.placement.clusterSelector.matchExpressions[0].value": {
            "placement": {"clusterSelector": {"matchExpressions": [expression]}}
        },
    }.items():
        for home in (namespace, ""):
            message = await policies.refusal(await policies.create(home, **spec), "Invalid")
            assert message.startswith(f"{field}: is not a known field")
    policy = await policies.create(namespace)
    await fleet.host.patch(type_of(policy), Key.of(policy), {"dryRun": True})
    with pytest.raises(KubeFedError, match="was not run: dryRun: is not a known field"):
        await policies.run(policy)


@pytest.mark.usefixtures("crds_left_alone")
async def test_a_spec_that_an_outdated_crd_may_have_pruned_never_runs(fleet, namespace, policies):
    member = fleet.members[0]
    await litter(member, namespace, "a", "b")
    await policies.grant(namespace, CONFIG_MAP_RIGHTS)
    earlier = await policies.create(namespace, placement=on(member), match=junk(name="a"))
    await policies.reports(earlier, {"conditions/0/status": "True"})
    async with pruning_crd(fleet):
        pruned = await policies.create(namespace, placement=on(member), dryrun=True)
        assert "dryrun" not in pruned["spec"]
        assert "kubefedctl init" in await policies.refusal(pruned, "OutdatedCRD")
        await policies.run(earlier)
    with pytest.raises(KubeFedError, match="was not run"):
        await policies.run(pruned)
    assert await junk_in(member, namespace) == {"b"}
    await policies.edit(pruned, dryRun=True)
    assert (await policies.run(pruned))[member.name].matched == 1


async def test_kyvernos_policies_convert_and_run(fleet, policies, shared):
    member, example = fleet.members[0], Key("default", "example")
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "c", "image": "i"}]},
    }
    pod = PODS, PODS.manifest(example, spec=template["spec"])
    sets = KINDS["ReplicaSet"].target
    empty = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    victims = {
        "empty-replicasets": (sets, sets.manifest(example, spec=empty)),
        "namespace-by-name-v2beta1": (NAMESPACES, NAMESPACES.manifest(Key("", "cleanup-ns"))),
        "secret-by-name-v2beta1": (SECRETS, SECRETS.manifest(Key("default", "test-secret"))),
        **dict.fromkeys(
            ("bare-pods", "pod-cluster-wide", "pod-namespaced", "pod-with-context"), pod
        ),
    }
    await fleet.create("Namespace", Key("default", "default"), placement=on(member))
    for home in ("", "default"):
        await policies.grant(home, may("get list delete", "*", "*"))
    folder = shared / "cleanup-reference/policies"
    converted = await fleet.kubefedctl("convert", *(f"-f{folder / name}.yaml" for name in victims))
    for policy, (resource, victim) in zip(
        yaml.safe_load_all(converted.out), victims.values(), strict=True
    ):
        policy["spec"] |= {"serviceAccountName": policies.account, "placement": on(member)}
        policy["spec"]["schedule"] = RARELY  # or a tick could delete before the request does
        if resource == sets:  # or the test would wait for it to age
            policy["spec"]["conditions"]["all"][1]["value"] = "-1m"
        await member.create(resource, victim)
        await policies.put(type_of(policy), policy)
        assert (await policies.run(policy))[member.name].state == "Done"
        await fleet.host.delete(type_of(policy), Key.of(policy))
        left = await member.find(resource, Key.of(victim))
        assert left is None or "deletionTimestamp" in left["metadata"]
        if resource == PODS:
            await member.delete(PODS, example, gracePeriodSeconds=0)
            await member.lacks(PODS, example)


async def test_the_sample_is_admitted(fleet):
    await fleet.host.kubectl("apply", "-f", SAMPLE)
    try:
        await fleet.host.has(
            CLUSTER_POLICIES, Key("", "finished-jobs"), {"status/conditions/0/status": "True"}
        )
    finally:
        await fleet.host.kubectl("delete", "-f", SAMPLE)


async def test_a_policy_runs_at_its_tick(fleet, policies, every_minute):
    async def ran():
        status = await policies.reports(every_minute, {})
        assert "lastExecutionTime" in status
        return status

    status = await eventually(ran, timeout=90)
    last, following = (
        datetime.fromisoformat(status[f"{at}ExecutionTime"]) for at in ("last", "next")
    )
    assert following > last > datetime.fromisoformat(every_minute["metadata"]["creationTimestamp"])
