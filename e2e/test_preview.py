"""`render`, `diff` and `explain` against what the controller then does."""

import base64
import json
import re

import pytest
import yaml

from e2e.harness.federated import KINDS, Federated, on, override
from e2e.harness.fleet import EVERYWHERE, system, unique
from e2e.harness.templates import data, workload
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.kube.builtin import (
    CLAIMS,
    CONFIG_MAPS,
    NAMESPACES,
    ROLE_BINDINGS,
    ROLES,
    SERVICE_ACCOUNTS,
)
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Key

IMAGE = "/spec/template/spec/containers/0/image"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}


def document(kind, key, metadata=None, **spec):
    return KINDS[kind].federated.manifest(key, metadata, spec={"placement": EVERYWHERE, **spec})


async def run(fleet, command, documents, *flags):
    files = ("-f", "-") if documents else ()
    stdin = yaml.safe_dump_all(documents)
    return await fleet.kubefedctl(command, *files, *flags, stdin=stdin, check=False)


async def diff(fleet, documents, *flags):
    """The exit code, and each change by its kind, name and member."""
    result = await run(fleet, "diff", documents, "-o", "json", *flags)
    assert result.out, result.err
    changes = json.loads(result.out)["changes"]
    return result.code, {(c["kind"], c["name"], m): c for c in changes for m in c["clusters"]}


def effects(changes):
    return {where: change["effect"] for where, change in changes.items()}


async def apply(fleet, documents):
    await fleet.host.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(documents))
    for each in documents:
        if kind := KINDS.get(each["kind"].removeprefix("Federated")):
            fleet.created.append(Federated(fleet.host, kind, Key.of(each)))


def contains(live, sent):
    if isinstance(sent, dict):
        return all(name in live and contains(live[name], sent[name]) for name in sent)
    if isinstance(sent, list):
        return len(live) == len(sent) and all(map(contains, live, sent))
    return live == sent


@pytest.fixture
async def zone(fleet):
    """A label that the first two members have, as `a` and `b`."""
    label = unique("zone")
    for member, value in zip(fleet.members, "ab", strict=False):
        await fleet.label(member, {label: value})
    yield label
    for member in fleet.members:
        await fleet.label(member, {label: None})


def having(label):
    return {"clusterSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]}}


async def test_render_is_what_is_delivered_and_then_nothing_differs(fleet, namespace, zone):
    web = Key(namespace, "web")
    templated = {"path": IMAGE, "valueTemplate": f"${{cluster.labels.{zone}}}.example.com/web"}
    weights = {member.name: {"weight": n} for n, member in enumerate(fleet.members, 1)}
    share = {"targetKind": "FederatedDeployment", "totalReplicas": 7, "clusters": weights}
    documents = [
        PREFERENCES.manifest(web, spec=share),
        document(
            "Deployment",
            web,
            template=workload(),
            overrides=[having(zone) | {"clusterOverrides": [templated]}],
        ),
        document("Secret", web, template={"stringData": {"k": "v"}}, placement=having(zone)),
    ]
    rendered = json.loads((await run(fleet, "render", documents, "-o", "json")).out)
    assert [len(rendered[member.name]) for member in fleet.members] == [2, 2, 1]
    code, changes = await diff(fleet, documents)
    created = {(c["kind"], "web", name): "created" for name in rendered for c in rendered[name]}
    assert (code, effects(changes)) == (1, created)
    assert await fleet.members[0].find(KINDS["Secret"].target, web) is None

    await apply(fleet, documents)
    for member in fleet.members:
        for copy in rendered[member.name]:
            digest = copy["metadata"]["annotations"][names.HASH_ANNOTATION]
            expected = {"metadata/annotations/kubefed.io~1hash": digest}
            assert contains(await member.has(KINDS[copy["kind"]].target, web, expected), copy)
    assert json.loads((await run(fleet, "render", documents, "-o", "json")).out) == rendered
    for result in (
        await run(fleet, "diff", documents),
        await run(fleet, "diff", [], "-n", namespace),
    ):
        assert (result.code, result.out) == (0, ""), result.err

    first = fleet.members[0]
    piped = await run(fleet, "render", documents, "--cluster", first.name)
    await first.kubectl("apply", "--dry-run=server", "-f", "-", stdin=piped.out)


@pytest.fixture
async def set_values(fleet):
    """Merges values into those of a member, which loses them all afterwards."""
    yield fleet.set_values
    for member in fleet.members:
        await fleet.set_values(member, None)


async def test_values_steps_and_images_are_previewed_and_delivered(fleet, namespace, set_values):
    first, second, _ = fleet.members
    await fleet.kubefedctl(
        "join", first.name, "--cluster-values", "count=2,hub.host=eu.example.com"
    )
    await fleet.kubefedctl("join", first.name)
    template = workload()
    container = template["spec"]["template"]["spec"]["containers"][0]
    container["image"] = "nginx:1"
    level = {"name": "LEVEL", "value": "debug"}
    env = f"/spec/template/spec/containers/name={container['name']}/env/name=LEVEL"
    entry = EVERYWHERE | {
        "images": [{"name": "*", "newName": "${cluster.values.hub.host}"}],
        "clusterOverrides": [
            {"op": "add", "path": env, "value": level},
            {"path": "/spec/replicas", "valueTemplate": "${cluster.values.count}"},
        ],
    }
    key, both = Key(namespace, "web"), on(first, second)
    web = await fleet.create(
        "Deployment", key, template=template, placement=both, overrides=[entry]
    )
    plain = await fleet.create("ConfigMap", key, template=data(a="1"), placement=both)
    copy = await first.has(*web.copy, {"spec/replicas": 2})
    (got,) = copy["spec"]["template"]["spec"]["containers"]
    assert (got["image"], got["env"]) == ("eu.example.com/library/nginx:1", [level])
    await plain.propagated(first, second)
    explained = (await fleet.kubefedctl("explain", "deploy/web", "-n", namespace)).out
    assert f"spec.overrides[0].images[0]: replace {IMAGE}" in explained
    assert "no value 'count'; set it in spec.values" in explained

    cluster = await fleet.host.get(CLUSTERS, system(first.name))
    labels = {"labels": cluster["metadata"].get("labels", {})}
    edit = CLUSTERS.manifest(system(first.name), labels)
    assert await diff(fleet, [edit]) == (0, {})
    edit["spec"] = {"values": cluster["spec"]["values"] | {"count": 1}}
    _, changes = await diff(fleet, [edit], "--cluster", first.name)
    assert effects(changes) == {("Deployment", "web", first.name): "changed"}

    await set_values(first, {"count": 1})
    await first.has(*web.copy, {"spec/replicas": 1})
    await set_values(first, {"count": 3, "large": "x" * 20_000})

    async def is_refused():
        status = (await fleet.host.get(CLUSTERS, system(first.name)))["status"]
        conditions = {each["type"]: each["status"] for each in status["conditions"]}
        assert (conditions["Ready"], conditions.get("InvalidValues")) == ("True", "True")
        assert "is over 16 KiB" in json.dumps((await web.get())["status"])

    await eventually(is_refused)
    await plain.edit(template=data(a="2"))
    await first.has(*plain.copy, {"data/a": "2"})
    assert (await first.get(*web.copy))["spec"]["replicas"] == 1


async def test_a_label_change_lists_the_removals_that_then_happen(fleet, namespace, zone):
    first, second, third = fleet.members
    zoned = await fleet.namespace(having(zone))
    home = zoned.key.name
    inside = await fleet.create("ConfigMap", Key(home, "inside"), placement=EVERYWHERE)
    follows = await fleet.create("ConfigMap", Key(namespace, "follows"), placement=having(zone))
    stays = await fleet.create("ConfigMap", Key(namespace, "stays"), placement=on(first))
    for each in (zoned, inside, follows):
        await each.propagated(first, second)
    await stays.propagated(first)
    await first.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(home, "local")))

    async def relabelled(member, value):
        labels = (await fleet.host.get(CLUSTERS, system(member.name)))["metadata"].get("labels", {})
        labels = {k: v for k, v in (labels | {zone: value}).items() if v}
        return CLUSTERS.manifest(system(member.name), {"labels": labels})

    edit = [await relabelled(first, None), await relabelled(third, "c")]
    code, changes = await diff(fleet, edit)
    moved = [("Namespace", home), ("ConfigMap", "inside"), ("ConfigMap", "follows")]
    fates = {first.name: "removed", third.name: "created"}
    expected = {(*copy, m): fate for copy in moved for m, fate in fates.items()}
    assert effects(changes) == expected | {("Namespace", home, first.name): "removed once approved"}
    assert code == 1
    assert "takes ConfigMap local with it" in changes["Namespace", home, first.name]["details"]

    await second.create(CLAIMS, CLAIMS.manifest(Key(home, "data"), spec=CLAIM))
    _, changes = await diff(fleet, [document("Namespace", zoned.key, placement=on(first))])
    assert effects(changes) == {
        ("ConfigMap", "inside", second.name): "removed",
        ("Namespace", home, second.name): "removed once approved",
    }

    await first.delete(CONFIG_MAPS, Key(home, "local"))
    await fleet.label(first, {zone: None})
    await fleet.label(third, {zone: "c"})
    for each in (inside, follows):
        await first.lacks(*each.copy)
        await each.propagated(second, third)

    async def leaves():
        left = await first.find(NAMESPACES, Key("", home))
        assert left is None or "deletionTimestamp" in left["metadata"]

    await eventually(leaves)
    assert await first.find(*stays.copy)


async def test_diff_shows_what_the_writer_really_does(fleet, namespace):
    first, second, _ = fleet.members
    both = on(first, second)

    def documents(version):
        def one(kind, name, template, metadata=None, **spec):
            spec = {"placement": both, "template": template, **spec}
            return document(kind, Key(namespace, name), metadata, **spec)

        old = version == 1
        frozen = data(v=str(version)) | {"immutable": True}
        return [
            one("ConfigMap", "pruned", data(kept="1", **({"dropped": "1"} if old else {}))),
            one("ConfigMap", "stray", {"misspelt": version}),
            one("ConfigMap", "held", {}, placement=both if old else {}),
            one("ConfigMap", "frozen", frozen),
            one("ConfigMap", "anew", frozen, {"annotations": {names.RECREATE_ANNOTATION: "true"}}),
            one("Deployment", "scaled", workload(version), retainReplicas=True),
            *([] if old else [one("ConfigMap", "own", {}, placement=on(first))]),
        ]

    await apply(fleet, documents(1))
    for each in fleet.created[1:]:
        await each.propagated(first, second)
    opted_out = {"labels": {names.MANAGED_LABEL: "false"}}
    await first.create(CONFIG_MAPS, CONFIG_MAPS.manifest(Key(namespace, "own"), opted_out))

    code, changes = await diff(fleet, documents(2))
    shared = {
        "pruned": "changed",
        "stray": "warned",
        "held": "held",
        "frozen": "failed",
        "anew": "recreated",
    }
    expected = {("ConfigMap", n, m.name): e for n, e in shared.items() for m in (first, second)}
    assert effects(changes) == expected | {("ConfigMap", "own", first.name): "skipped"}
    assert code == 255
    pruned = changes["ConfigMap", "pruned", first.name]
    assert pruned["fields"] == [{"field": "data.dropped", "before": "1"}]
    assert pruned["clusters"] == [first.name, second.name]

    async with fleet.controller.stopped():
        await first.kubectl("set", "env", "-n", namespace, "deployment/scaled", "BY_HAND=1")
        await second.delete(CONFIG_MAPS, Key(namespace, "pruned"))
        code, changes = await diff(fleet, [], "-n", namespace)
    drift = {where: effect for where, effect in effects(changes).items() if effect != "warned"}
    assert drift == {
        ("Deployment", "scaled", first.name): "changed",
        ("ConfigMap", "pruned", second.name): "created",
    }
    (field,) = changes["Deployment", "scaled", first.name]["fields"]
    assert (code, field["field"]) == (1, "spec.template.spec.containers[0].env")


async def test_explain_and_the_masking_of_secrets(fleet, namespace, zone):
    first, second, third = fleet.members
    key, marked = Key(namespace, "db"), "marked-value"
    encoded = base64.b64encode(marked.encode()).decode()
    overrides = [
        override(first, ("/stringData/password", marked)),
        override(second, ("/nowhere/password", marked)),
    ]
    spec = {"template": {"stringData": {"password": "a"}}, "placement": having(zone)}
    obj = await fleet.create("Secret", key, overrides=overrides, **spec)
    await obj.reports({first: None, second: "ApplyOverridesFailed"})

    told = (await run(fleet, "explain", [], "secret/db", "-n", namespace)).out
    assert f"{first}: selected\n  spec.placement: its labels match {zone}\n" in told
    assert "    ~ stringData.password: *** -> ***\n  it holds this copy\n" in told
    assert "blocked: ApplyOverridesFailed: spec.overrides[1].clusterOverrides[0]: cannot" in told
    assert f"{third}: not selected\n  spec.placement: needs {zone}, but it has no such" in told

    mistyped = document("Secret", Key(namespace, "bad"), template={"data": {"k": [marked]}})
    edit = [document("Secret", key, **spec), mistyped]
    masked = await run(fleet, "diff", edit)
    assert f"Secret {key} in {first}: changed\n  ~ data.password: *** -> ***\n" in masked.out
    # Members share a line only if their versions word the refusal alike.
    failed = ", ".join(re.findall(f"Secret {namespace}/bad in (.+): failed", masked.out))
    assert sorted(failed.split(", ")) == [str(first), str(second), str(third)]
    for text in (told, masked.out, masked.err):
        assert marked not in text
        assert encoded not in text
    assert encoded in (await run(fleet, "diff", edit, "--show-secrets")).out
    flags = "-n", namespace, "--show-secrets", "--cluster", first.name, "-o", "json"
    (story,) = json.loads((await run(fleet, "explain", [], "secret/db", *flags)).out)["clusters"]
    assert story["overrides"][0]["changes"][0]["after"] == marked


async def test_a_check_needs_no_admin_token(fleet, namespace, tmp_path):
    """The host is only read. The first member grants writes, the second reads, the third none."""
    first, second, third = fleet.members
    account, loaded = Key(namespace, "check"), Kubeconfig.load(fleet.kubeconfig)
    own_groups = [names.CORE_GROUP, names.TYPES_GROUP, PREFERENCES.group]
    grants = [
        (fleet.host, "hub", ["get", "list"], own_groups),
        (first, "renamed", ["get", "create", "patch", "update", "delete"], [""]),
        (second, second.name, ["get"], [""]),
    ]
    config = {"current-context": "hub", "clusters": [], "users": [], "contexts": []}
    for cluster, context, verbs, groups in grants:
        await cluster.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.manifest(account))
        token = (await cluster.kubectl("create", "token", "check", "-n", namespace)).out
        for home in (namespace, names.SYSTEM_NAMESPACE)[: 1 + (cluster is fleet.host)]:
            rules = [{"apiGroups": groups, "resources": ["*"], "verbs": verbs}]
            await cluster.create(ROLES, ROLES.manifest(Key(home, namespace), rules=rules))
            binding = f"--role={namespace}", f"--serviceaccount={namespace}:check"
            await cluster.kubectl("create", "rolebinding", namespace, "-n", home, *binding)
        server = loaded.clusters[loaded.contexts[cluster.name]["cluster"]]
        config["clusters"].append({"name": context, "cluster": server})
        config["users"].append({"name": context, "user": {"token": token}})
        entry = {"cluster": context, "user": context}
        config["contexts"].append({"name": context, "context": entry})
    path = tmp_path / "kubeconfig"
    path.write_text(json.dumps(config))
    documents, own = [document("ConfigMap", account)], f"--kubeconfig={path}"
    try:
        assert (await run(fleet, "render", documents, own)).code == 0
        assert (await run(fleet, "explain", [], f"namespace/{namespace}", own)).code == 0
        result = await run(fleet, "diff", documents, own, f"--member-context={first}=renamed")
    finally:
        for resource in (ROLES, ROLE_BINDINGS):
            await fleet.host.delete(resource, system(namespace))
    assert result.code == 255
    assert result.out == (
        f"ConfigMap {account} in {first}: created\n"
        f"1 created, 0 unchanged; not checked: {second}, {third}\n"
    )
    assert "a dry run needs the rights of a write" in result.err
    assert f"--member-context {third}=CONTEXT" in result.err


async def test_a_context_of_another_member_is_noticed(fleet):
    first, second, _ = fleet.members
    result = await run(
        fleet, "diff", [], f"--cluster={first}", f"--member-context={first}={second}"
    )
    assert result.code == 255
    assert f"leads to the member {second}" in result.err
