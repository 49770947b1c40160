"""`clusters` and `status`."""

import asyncio
import json
import signal
import sys

import pytest
import yaml

from e2e.harness.federated import on, override
from e2e.harness.fleet import system, unique
from e2e.harness.templates import data
from kubefed_py.admin import pause
from kubefed_py.admin.plane import connect
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.objects import Key


async def table(fleet, *arguments):
    """The cells of a command's table, and the text below it."""
    head, _, rest = (await fleet.kubefedctl(*arguments)).out.partition("\n\n")
    return [line.split() for line in head.splitlines()], rest


async def test_clusters_lists_members_and_says_why_one_is_not_ready(fleet):
    name, first = unique("zz"), fleet.members[0]
    spec = {"apiEndpoint": "https://member.invalid", "secretRef": {"name": "absent"}}
    await fleet.host.create(
        CLUSTERS, CLUSTERS.manifest(system(name), {"labels": {"odd": "yes"}}, spec=spec)
    )
    try:
        await fleet.readiness(name, ready=False)
        rows, notes = await table(fleet, "clusters")
        as_json = json.loads((await fleet.kubefedctl("clusters", "-l", "odd", "-o=json")).out)
    finally:
        await fleet.host.delete(CLUSTERS, system(name))
    version = (await first.read("/version"))["gitVersion"]
    assert rows[0] == ["NAME", "READY", "VERSION", "ENDPOINT", "LABELS"]
    assert [first.name, "True", version, first.connection.server] in [row[:4] for row in rows]
    assert rows[-1] == [name, "False", "-", "https://member.invalid", "odd=yes"]
    [member] = as_json
    assert "absent" in member["message"]
    assert notes == f"{name}: ClusterConfigMalformed: {member['message']}\n"
    assert member == {
        "name": name,
        "ready": False,
        "reason": "ClusterConfigMalformed",
        "message": member["message"],
        "kubernetesVersion": "",
        "apiEndpoint": "https://member.invalid",
        "labels": {"odd": "yes"},
        "restriction": "",
        "restrictionMessage": "",
        "cordoned": False,
        "draining": False,
    }


async def test_clusters_shows_a_pause(fleet):
    name = fleet.members[0].name
    async with connect(fleet.kubeconfig) as plane:
        await pause.pause(plane, name)
        try:
            rows, notes = await table(fleet, "clusters")
        finally:
            await pause.resume(plane, name)
    assert [name, "True,Paused"] in [row[:2] for row in rows]
    assert notes.startswith(f"{name}: Paused: ")


async def test_finding_nothing_is_success(fleet):
    for command in ("clusters", "status"):
        result = await fleet.kubefedctl(command, "-l", "nobody=has-this")
        assert (result.out, result.err[:3]) == ("", "No ")
    assert json.loads((await fleet.kubefedctl("status", "-l", "nobody", "-ojson")).out) == []


async def test_status_shows_objects_by_member_with_each_failure(fleet, namespace):
    first, second, third = fleet.members
    good = await fleet.create(
        "ConfigMap", Key(namespace, "good"), {"labels": {"pick": namespace}}, placement=on(first)
    )
    bad = await fleet.create(
        "Secret",
        Key(namespace, "bad"),
        placement=on(first, second),
        overrides=[override(second, ("/no/parent", 1))],
    )
    await good.propagated(first)
    status = await bad.reports({first: None, second: "ApplyOverridesFailed"})
    message = status["clusters"][1]["message"]

    rows, notes = await table(fleet, "status", "-n", namespace)
    assert rows == [
        ["OBJECT", "STATE", "HEALTH", first.name, second.name, third.name],
        ["FederatedConfigMap/good", "Propagated", "Healthy", "ok", "-", "-"],
        [f"FederatedNamespace/{namespace}", "Propagated", "Healthy", "ok", "ok", "ok"],
        ["FederatedSecret/bad", "CheckClusters", "Failed", "ok", "ApplyOverridesFailed", "-"],
    ]
    assert notes == f"FederatedSecret/bad in {namespace}\n  {message}\n"

    rows, _ = await table(fleet, "status", "-A", "-l", f"pick={namespace}")
    assert rows[1:] == [[namespace, "FederatedConfigMap/good", "Propagated", "Healthy", "ok"]]

    def entry(member, state, message, health):
        counts = {"readyReplicas": None, "desiredReplicas": None}
        return {"name": member.name, "state": state, "message": message, "health": health, **counts}

    expected = {
        "kind": "FederatedSecret",
        "namespace": namespace,
        "name": "bad",
        "state": "CheckClusters",
        "message": status["conditions"][0]["message"],
        "health": "Failed",
        "healthReason": "Failed",
        "healthMessage": message,
        "clusters": [
            entry(first, "Propagated", "", "Healthy"),
            entry(second, "ApplyOverridesFailed", message, "Failed"),
        ],
        "warnings": [],
    }
    for form, load in (("json", json.loads), ("yaml", yaml.safe_load)):
        result = await fleet.kubefedctl("status", "secret/bad", "-n", namespace, "-o", form)
        assert load(result.out) == [expected]

    for target in (["fcm"], ["CM", "good"], ["federatedconfigmaps.types.kubefed.io/good"]):
        rows, _ = await table(fleet, "status", *target, "-n", namespace)
        assert [row[0] for row in rows[1:]] == ["FederatedConfigMap/good"]


async def test_status_finds_namespaces_and_cluster_scoped_objects_by_name(fleet, namespace):
    role = await fleet.create("ClusterRole", Key("", unique("role")), placement=on())
    misnamed = await fleet.create("Namespace", Key(namespace, "misnamed"), placement=on())
    await role.propagated()
    await misnamed.reports({}, "InvalidName")
    for arguments, state in (
        ([f"clusterrole/{role.key.name}"], "Propagated"),
        ([f"ns/{namespace}"], "Propagated"),
        (["fns/misnamed", "-n", namespace], "InvalidName"),
    ):
        rows, _ = await table(fleet, "status", *arguments)
        assert [row[1] for row in rows[1:]] == [state]
    await misnamed.delete()


async def test_an_edit_that_the_controller_has_not_seen_is_pending(fleet, namespace):
    obj = await fleet.create("ConfigMap", Key(namespace, "a"), placement=on(fleet.members[0]))
    await obj.propagated(fleet.members[0])
    async with fleet.controller.stopped():
        await obj.edit(template=data(a="1"))
        rows, _ = await table(fleet, "status", "cm", "-n", namespace)
    assert rows[1:] == [["FederatedConfigMap/a", "Pending", "Progressing"]]


async def test_status_watch_adds_a_row_for_each_change(fleet, namespace):
    obj = await fleet.create("ConfigMap", Key(namespace, "a"), placement=on(fleet.members[0]))
    await obj.propagated(fleet.members[0])
    arguments = ("status", "cm", "-w", "-n", namespace, f"--kubeconfig={fleet.kubeconfig}")
    watch = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "kubefed_py.cli.main", *arguments),
        stdout=asyncio.subprocess.PIPE,
        # A suite that a shell has put in the background ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    async def prints(word):
        while word not in (line := await watch.stdout.readline()).decode().split():
            assert line

    try:
        await prints("Healthy")
        await obj.edit(overrides=[override(fleet.members[0], ("/no/parent", 1))])
        await prints("Failed")
        await obj.delete()
        await prints("Deleted")
    finally:
        watch.send_signal(signal.SIGINT)
    assert await watch.wait() == 130


async def test_status_shows_control_characters_and_does_not_send_them(fleet, namespace):
    obj = await fleet.create("ConfigMap", Key(namespace, "a"), placement=on("x\x1b[2J\x9by"))
    await obj.propagated()
    _, notes = await table(fleet, "status", "cm/a", "-n", namespace)
    assert "no member is named" in notes
    assert "[2J" in notes
    assert notes.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        pytest.param(["status", "pods"], "no federated type is named 'pods'", id="kind"),
        pytest.param(["status", "/a"], "write KIND or KIND/NAME", id="no kind"),
        pytest.param(["status", "cm/absent"], "'absent' in namespace default", id="name"),
        pytest.param(["status", "cm/absent", "-A"], "no FederatedConfigMap", id="name anywhere"),
        pytest.param(["status", "cm/a", "-l", "b"], "not both", id="name and selector"),
        pytest.param(["clusters", "-l", "a b c"], "unable to parse", id="selector"),
        pytest.param(["clusters", "--kubefed-namespace=absent"], "no control plane", id="clusters"),
        pytest.param(["status", "--kubefed-namespace=absent"], "no control plane", id="status"),
    ],
)
async def test_errors(fleet, arguments, complaint):
    result = await fleet.kubefedctl(*arguments, check=False)
    assert (result.code, result.out) == (255, "")
    assert complaint in result.err
