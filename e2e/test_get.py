"""`get`."""

import base64
import json

import yaml

from e2e.harness.federated import on
from e2e.harness.fleet import unique
from e2e.harness.templates import data, workload
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.kube.builtin import EVENTS, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.objects import Key, Resource

PASSWORD = "hunter2-hunter2"


def cells(result):
    return [line.split() for line in result.out.splitlines()]


async def test_any_kind_is_read_from_every_member_with_secrets_masked(fleet, namespace):
    first, second, _ = fleet.members

    async def get(*arguments, **options):
        return await fleet.kubefedctl("get", "-n", namespace, *arguments, **options)

    sensitive = {"annotations": {names.SENSITIVE_ANNOTATION: "true"}}
    web = workload(1, image=f"nginx:{PASSWORD}")
    made = {}
    for kind, name, metadata, template in (
        ("Deployment", "web", sensitive, web),
        ("ConfigMap", "plain", None, data(colour="blue")),
    ):
        key, spec = Key(namespace, name), {"template": template, "placement": on(first, second)}
        made[name] = await fleet.create(kind, key, metadata, **spec)
        await made[name].propagated(first, second)
    await first.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.manifest(Key(namespace, "own")))
    applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": PASSWORD}}
    secret = SECRETS.manifest(Key(namespace, "own"), applied, stringData={"password": PASSWORD})
    await first.create(SECRETS, secret)

    async def pods_are_listed():
        header, *rows = cells(await get("po", "-l", "app=web"))
        assert header == ["CLUSTER", "NAME", "READY", "STATUS", "RESTARTS", "AGE"]
        assert [row[0] for row in rows] == [first.name, second.name]

    await eventually(pods_are_listed)
    header, row = cells(await get("deploy/web", "-o", "wide", "--cluster", second.name))
    assert (row[:2], row[header.index("IMAGES")]) == ([second.name, "web"], "***")
    for kind in ("pods", "secrets"):
        text = (await get(kind, "-o", "yaml")).out
        assert next(yaml.safe_load_all(text))["metadata"]["namespace"] == namespace
        assert PASSWORD not in text
        assert base64.b64encode(PASSWORD.encode()).decode() not in text
    pod = cells(await get("po", "--cluster", first.name))[1][1]
    for number, (kind, name, said) in enumerate(
        (
            ("Deployment", "web", PASSWORD),
            ("Pod", pod, PASSWORD),
            ("ConfigMap", "plain", "harmless"),
            ("ServiceAccount", "own", "homely"),
        )
    ):
        about = {"kind": kind, "namespace": namespace, "name": name}
        event = EVENTS.manifest(Key(namespace, f"e{number}"), involvedObject=about, message=said)
        await first.create(EVENTS, event)

    async def only_plain_events_are_shown():
        for arguments in (["events"], ["events", "-oyaml"], ["events.events.k8s.io", "-ojson"]):
            text = (await get(*arguments, "--cluster", first.name)).out
            shown = [each for each in (pod, "harmless", "homely", PASSWORD) if each in text]
            assert shown == [pod, "harmless", "homely"]

    await only_plain_events_are_shown()
    await made["web"].delete()
    await made["web"].gone()
    await only_plain_events_are_shown()
    assert PASSWORD in (await get("secret", "own", "-o", "yaml", "--show-secrets")).out
    items = json.loads((await get("cm", "plain", "-o", "json")).out)["items"]
    assert [(i["metadata"]["annotations"]["kubefed.io/cluster"], i["data"]) for i in items] == [
        (member.name, {"colour": "blue"}) for member in (first, second)
    ]
    absent = await get("cm", "absent", check=False)
    assert absent == (255, "", f"error: no member has the ConfigMap {namespace}/absent\n")


async def test_members_differ_in_their_kinds_and_columns(fleet):
    first, second, third = fleet.members
    resource = Resource(f"{unique('get')}.example.com", "v1", "dials", "Dial", namespaced=False)
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    try:
        for member, column in ((first, "size"), (second, "note")):
            version = {"name": "v1", "served": True, "storage": True}
            version["schema"] = {"openAPIV3Schema": schema}
            version["additionalPrinterColumns"] = [
                {"name": column, "type": "string", "jsonPath": f".{column}"}
            ]
            spec = {"group": resource.group, "scope": "Cluster", "versions": [version]}
            spec["names"] = {"plural": resource.plural, "kind": resource.kind}
            await member.create(CRDS, CRDS.manifest(Key("", resource.name), spec=spec))
            dial = resource.manifest(Key("", "a"), size="big", note="\x1b[2J")
            await eventually(lambda member=member, dial=dial: member.create(resource, dial))

        async def check():
            result = await fleet.kubefedctl("get", resource.name, "-A")
            assert cells(result) == [
                ["CLUSTER", "NAME", "SIZE", "NOTE"],
                [first.name, "a", "big", "<none>"],
                [second.name, "a", "<none>", "\\x1b[2J"],
            ]
            assert f"{resource.name} is not served by {third.name}\n" in result.err

        await eventually(check)
    finally:
        for member in (first, second):
            await member.delete(CRDS, Key("", resource.name))
