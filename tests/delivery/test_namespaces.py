"""The FederatedNamespaces that a run creates, widens, or only warns of."""

import asyncio
from functools import partial
from itertools import permutations

import pytest

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.apply.namespaces import NamespacePlanner, listed_members
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.models import IMPLICIT_ANNOTATION, StepError
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES
from kubefed_py.objects import Key
from kubefed_py.plan.placement import Member
from tests.builders import delivery
from tests.delivery.memory_host import MemoryHost

KIND = "FederatedNamespace"
WEB = KIND, Key("web", "web")


def on(members):
    return {"clusters": [{"name": name} for name in members]}


def labelled(name):
    return {"clusterSelector": {"matchLabels": {"is": name}}}


async def members():
    return [Member(name, {"is": name}) for name in "abcd"]


async def run(host, name, placement, namespace="web", *, is_chart=True, declares=False, also=()):
    """Deliver a ConfigMap, and return the run's needs."""
    owner = delivery("team", name)
    objects = [CONFIG_MAPS.manifest(Key(namespace, name)), *also]
    objects += [NAMESPACES.manifest(Key("", namespace))] if declares else []
    compiler = Compiler(partial(enabled_type, DEFAULT_TYPES), placement, owner)
    built = compiler.compile([Built(each, [], [], [], []) for each in objects])
    writer = host.writer(owner)
    planner = NamespacePlanner(
        host.find, writer.may_write, DEFAULT_TYPES, SYSTEM_NAMESPACE, members
    )
    needs = await planner.plan(built, placement, namespace if is_chart else None)
    await writer.apply(await writer.dry_run(needs.built, needs.shared))
    return needs


def placed(host):
    return "".join(sorted(listed_members(host.objects[WEB])))


@pytest.fixture
def host():
    return MemoryHost()


@pytest.mark.parametrize("order", list(permutations([("x", "a"), ("y", "b"), ("z", "c")])))
async def test_releases_share_a_namespace_in_any_order(host, order):
    for at, (name, member) in enumerate(order, 1):
        assert (await run(host, name, labelled(member))).warnings == []
        assert set(placed(host)) == {member for _, member in order[:at]}
    assert ownership.owner_of(host.objects[WEB]) is None
    host.writes.clear()
    for name, member in order:
        await run(host, name, labelled(member))
    await run(host, "x", on(""))
    assert (placed(host), host.writes) == ("abc", ["FederatedConfigMap"])


async def test_runs_at_the_same_time_lose_no_member(host):
    await asyncio.gather(*(run(host, name, on(name)) for name in "ab"))
    assert placed(host) == "ab"
    await asyncio.gather(*(run(host, name, on(name)) for name in "cd"))
    assert placed(host) == "abcd"


async def test_a_folder_widens_a_releases_namespace_and_creates_none(host):
    [warning] = (await run(host, "y", on("b"), is_chart=False)).warnings
    assert ("is not federated" in warning, WEB in host.objects) == (True, False)
    await run(host, "x", on(["a", "misspelt"]))
    own = host.objects["FederatedConfigMap", Key("web", "x")] | {
        "metadata": {"namespace": "web", "name": "own"},
        "spec": {"placement": labelled("d")},
    }
    needs = await run(host, "y", on("b"), is_chart=False, also=[own])
    assert (placed(host), len(needs.covered)) == ("abd", 2)


async def test_an_account_that_may_not_update_it_is_warned(host):
    await run(host, "x", on("a"))
    host.forbidden.add(("update", KIND))
    [warning] = (await run(host, "y", on("ab"))).warnings
    assert "is not placed on b" in warning
    assert "let the account update it" in warning
    assert (placed(host), host.writes[-1]) == ("a", "FederatedConfigMap")


async def test_an_account_that_may_not_create_it_writes_nothing(host):
    host.forbidden.add(("create", KIND))
    with pytest.raises(StepError, match="give the account that right"):
        await run(host, "x", on("a"))
    assert host.writes == []
    await run(host, "x", on("a"), "kube-system")
    assert host.writes == ["FederatedConfigMap"]


@pytest.mark.parametrize("whose", ["unmarked", "a selector", "a manifest's", "let go"])
async def test_a_namespace_that_someone_has_taken_is_left_alone(host, whose):
    await run(host, "x", on("a"))
    if whose == "unmarked":
        del host.objects[WEB]["metadata"]["annotations"][IMPLICIT_ANNOTATION]
    elif whose == "a selector":
        host.objects[WEB]["spec"]["placement"] = labelled("a")
    else:
        await run(host, "z", on("a"), declares=True)
    if whose == "let go":
        host.objects[WEB] = ownership.disowned(host.objects[WEB], bool)
    before = host.objects[WEB]
    needs = await run(host, "y", on("ab"))
    assert "is not placed on b" in needs.warnings[0]
    assert (host.objects[WEB], needs.covered) == (before, set())


async def test_a_manifest_cannot_narrow_a_releases_namespace(host):
    await run(host, "x", on("ab"))
    with pytest.raises(StepError, match="exists with another placement"):
        await run(host, "y", on("a"), declares=True)


@pytest.mark.parametrize("declares", [False, True])
async def test_a_built_in_namespace_is_nobodys_and_everywhere(host, declares):
    needs = await run(host, "x", on("a"), "kube-system", declares=declares)
    shared = host.objects[KIND, Key("kube-system", "kube-system")]
    assert ownership.owner_of(shared) is None
    assert shared["spec"] == {"placement": {"clusterSelector": {"matchLabels": {}}}}
    assert [obj["kind"] for obj in needs.built.values()] == ["FederatedConfigMap"]


async def test_a_built_in_namespace_that_is_ours_already_stays_so(host):
    await run(host, "x", on("a"), "kube-system")
    stored = host.objects[KIND, Key("kube-system", "kube-system")]
    stored["metadata"]["labels"] = delivery("team", "x").labels
    assert len((await run(host, "x", on("a"), "kube-system", declares=True)).built) == 2


async def test_the_control_planes_namespace_is_never_federated(host):
    [warning] = (await run(host, "x", on("a"), SYSTEM_NAMESPACE)).warnings
    assert ("is not federated" in warning, host.writes) == (True, ["FederatedConfigMap"])


async def test_a_releases_namespace_has_the_label_that_helm_gives_it(host):
    for name in "ab":
        await run(host, name, on(name))
    spec = host.objects[WEB]["spec"]
    assert spec["template"]["metadata"]["labels"] == {"name": "web"}
    assert spec["ignoreFields"] == ["/metadata/labels/name"]
