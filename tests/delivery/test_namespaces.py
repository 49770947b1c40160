"""The FederatedNamespaces that a run adds to its build, shares, or only warns of."""

from functools import partial
from types import SimpleNamespace

import pytest

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.apply.namespaces import NamespacePlanner
from kubefed_py.delivery.models import DeliveryKey
from kubefed_py.delivery.postbuild.substitution import Built
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES
from kubefed_py.objects import Key
from kubefed_py.plan.placement import Member

BOTH = {"clusters": [{"name": "a"}, {"name": "b"}]}
ONE = {"clusters": [{"name": "a"}]}


def compiled(resource, key, owner="us", placement=BOTH):
    owner = owner and DeliveryKey("FleetHelmRelease", Key("team", owner))
    compiler = Compiler(partial(enabled_type, DEFAULT_TYPES), placement, owner)
    return compiler.compile([Built(resource.manifest(key), [], [], [], [])])


def stored(owner, placement=BOTH):
    [obj] = compiled(NAMESPACES, Key("", "web"), owner, placement).values()
    return obj


def let_go(owner, placement=BOTH):
    return ownership.disowned(stored(owner, placement), lambda _: True)


@pytest.mark.parametrize(
    ("live", "is_owned", "warning"),
    [
        pytest.param(None, True, "", id="missing"),
        pytest.param(stored("us", ONE), True, "", id="it follows our placement"),
        pytest.param(let_go("us"), True, "", id="installed again"),
        pytest.param(let_go("us", ONE), False, "not placed on b", id="let go, placed otherwise"),
        pytest.param(let_go("them"), False, "", id="another has let it go"),
        pytest.param(stored("them", ONE), False, "not placed on b", id="another's"),
        pytest.param(stored(None), False, "", id="made by hand"),
    ],
)
async def test_a_release_namespace(live, is_owned, warning):
    needs = await plan("web", live)
    ours = [obj for obj in needs.built.values() if obj["kind"] == "FederatedNamespace"]
    assert [ownership.is_adopted(obj) for obj in ours] == ([True] if is_owned else [])
    assert [warning in each for each in needs.warnings] == ([True] if warning else [])
    assert not needs.shared


@pytest.mark.parametrize("is_declared", [False, True])
async def test_a_built_in_namespace_is_nobodys_and_everywhere(is_declared):
    needs = await plan("kube-system", None, is_declared)
    [shared] = needs.shared.values()
    assert ownership.owner_of(shared) is None
    assert shared["spec"] == {"placement": {"clusterSelector": {"matchLabels": {}}}}
    assert [obj["kind"] for obj in needs.built.values()] == ["FederatedConfigMap"]


async def test_a_built_in_namespace_that_is_ours_already_stays_so():
    assert len((await plan("kube-system", stored("us"), is_declared=True)).built) == 2


async def test_the_control_planes_namespace_is_never_federated():
    needs = await plan(SYSTEM_NAMESPACE, None)
    assert (len(needs.built), needs.shared) == (1, {})
    assert "is not federated" in needs.warnings[0]


async def plan(name, live, is_declared=False):
    async def find(*_):
        return live

    async def members():
        return [Member(each) for each in "abc"]

    planner = NamespacePlanner(SimpleNamespace(find=find), DEFAULT_TYPES, SYSTEM_NAMESPACE, members)
    namespace, built = compiled(NAMESPACES, Key("", name)), compiled(CONFIG_MAPS, Key(name, "x"))
    return await planner.plan(built | (namespace if is_declared else {}), BOTH, namespace)


def test_a_releases_namespace_has_the_label_that_helm_gives_it():
    [obj] = Compiler(partial(enabled_type, DEFAULT_TYPES), BOTH, None).namespace("web").values()
    assert obj["spec"]["template"]["metadata"]["labels"] == {"name": "web"}
