"""`orphaning-deletion` on many objects at once."""

import yaml

from e2e.harness.federated import on
from e2e.harness.fleet import unique
from kubefed_py.api.names import ORPHAN_ANNOTATION
from kubefed_py.objects import Key, dig


def plain(kind, name, version="v1", **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}}


async def test_files_labels_and_all_select_and_a_bad_object_holds_up_no_other(fleet, namespace):
    release, role = {"release": unique("web")}, unique("role")
    query, charted = f"release={release['release']}", {"metadata": {"labels": release}}
    nowhere = {"placement": on(), "template": {}}
    objects = {
        "a": await fleet.create("ConfigMap", Key(namespace, "a"), placement=on(), template=charted),
        "b": await fleet.create("Secret", Key(namespace, "b"), {"labels": release}, **nowhere),
        "c": await fleet.create("ConfigMap", Key(namespace, "c"), **nowhere),
        "r": await fleet.create("ClusterRole", Key("", role), placement=on(), template=charted),
    }

    async def run(*arguments, **options):
        return await fleet.kubefedctl("orphaning-deletion", *arguments, "-n", namespace, **options)

    async def marked():
        path = ("metadata", "annotations", ORPHAN_ANNOTATION)
        return "".join([name for name, obj in objects.items() if dig(await obj.get(), *path)])

    documents = [
        plain("ConfigMap", "absent"),
        plain("ConfigMap", "c", namespace="elsewhere"),
        plain("ConfigMap", "a"),
        plain("Pod", "hook"),
        plain("FederatedSecret", "b", "types.kubefed.io/v1beta1", namespace=namespace),
        plain("ClusterRole", role, "rbac.authorization.k8s.io/v1"),
    ]
    text = f"broken: [\n---\n{yaml.safe_dump_all(documents)}"
    result = await run("enable", "-f", "-", stdin=text, check=False)
    assert (result.code, await marked()) == (255, "abr")
    for said in ("no FederatedConfigMap 'absent'", "or drop -n", "Pod hook is skipped", "<stdin>:"):
        assert said in result.err

    rows = [line.split() for line in (await run("status", "cm", "--all")).out.splitlines()[1:]]
    assert rows == [
        [namespace, "FederatedConfigMap/a", "Enabled"],
        [namespace, "FederatedConfigMap/c", "Disabled"],
    ]
    assert (await run("status", "secret/b")).out == "Enabled\n"
    assert (await run("disable", "-l", f"{query}x", check=False)).code == 255

    for arguments, expected in {
        "disable --all --dry-run": "abr",
        f"disable -l {query}": "r",
        f"disable -A -l {query}": "",
        "enable cm,secret --all": "abc",
        "disable cm a c": "b",
        "disable --all": "",
    }.items():
        await run(*arguments.split())
        assert await marked() == expected, arguments
