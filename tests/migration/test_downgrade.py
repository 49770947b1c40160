import hashlib

import pytest

from kubefed_py.api.config import ConfigSpec
from kubefed_py.migration import downgrade, kubefed
from kubefed_py.migration.downgrade import DowngradeError
from kubefed_py.objects import Key
from kubefed_py.plan.patching import Operation
from kubefed_py.preview.snapshot import HostSnapshot
from tests.builders import FLEET, TYPES, federated, on, override

KIND, KEY = TYPES["Deployment"], Key("shop", "web")
EVERYWHERE = {"clusterSelector": {}}


def copy(replicas=1, ready=None):
    status = {"readyReplicas": replicas if ready is None else ready}
    return {"spec": {"replicas": replicas}, "status": status}


def surveyed(spec, copies, namespace=EVERYWHERE, wish=None, status=None):
    """The arguments of the rules that judge one object."""
    clusters = {name: {"metadata": {"labels": each.labels}} for name, each in FLEET.items()}
    home = federated({"placement": namespace}, name="shop")
    objects = {
        KIND: {KEY: federated(spec, status)},
        TYPES["Namespace"]: {} if namespace is None else {Key("shop", "shop"): home},
    }
    wishes = {KEY: federated({"targetKind": KIND.federated.kind, **wish})} if wish else {}
    host = HostSnapshot(ConfigSpec(scope="Cluster"), list(objects), clusters, objects, wishes)
    host = downgrade.with_placements(host, {(KIND, KEY): copies})
    counts = {name: each["spec"]["replicas"] for name, each in copies.items()}
    return host, host.plan(KIND, KEY, dict.fromkeys(FLEET, 0) | counts), copies


def reporting(code):
    return {"clusters": [{"name": "b", "status": code}]}


@pytest.mark.parametrize(
    ("spec", "copies", "expected"),
    [
        pytest.param({}, {"b": copy()}, {"placement": on("b")}, id="no placement"),
        pytest.param({"placement": {}}, {"b": copy()}, {"placement": on("b")}, id="blank"),
        pytest.param({}, {}, {}, id="blank, with no copy to keep"),
        pytest.param(
            {"placement": on("a", "x"), "rollout": {}, "dependsOn": [], "suspend": False},
            {"a": copy()},
            {"placement": on("a", "x")},
            id="our fields go, and an unknown member stays",
        ),
        pytest.param(
            {"template": {"metadata": {"uid": "u", "ownerReferences": [{}], "labels": {}}}},
            {},
            {"template": {"metadata": {"labels": {}}}},
            id="another cluster's metadata goes",
        ),
        pytest.param(
            {"placement": on("a")},
            {"a": copy(4)},
            {"placement": on("a"), "retainReplicas": True},
            id="the member's own count is retained",
        ),
        pytest.param(
            {"placement": EVERYWHERE, "renderedFor": {"present": ["a"], "absent": ["b", "c"]}},
            {"a": copy()},
            {"placement": EVERYWHERE | on("a")},
            id="a chart's object goes only where it was rendered",
        ),
    ],
)
def test_base_spec(spec, copies, expected):
    assert downgrade.base_spec(*surveyed(spec, copies)) == expected


@pytest.mark.parametrize(
    ("spec", "options", "cure"),
    [
        ({"placement": on("a", "b"), "renderedFor": {"present": ["a"]}}, {}, "waits for a render"),
        ({"placement": on()}, {"status": reporting("RemovalHeld")}, "removals approve a"),
        ({"placement": on("b")}, {}, "delete the copy in a.*removals keep a"),
        ({"placement": on("a")}, {"namespace": None}, "needs a FederatedNamespace shop"),
        ({"placement": on("a")}, {"namespace": {}}, "needs a FederatedNamespace shop"),
        ({"placement": on("a"), "suspend": True}, {}, "spec.suspend"),
        ({"placement": on("a", "b")}, {}, "create a copy in b; let the controller run"),
        ({"placement": on("a", "b")}, {"status": reporting("WaitingForRollout")}, "the rollout"),
        ({"placement": on("a"), "overrides": [override({"path": "/kind"})]}, {}, "may not be"),
        ({"placement": on("a"), "template": {"metadata": "x"}}, {}, "must be a map"),
        ({"placement": {"clusterSelector": {"matchLabels": 1}}}, {}, "spec.placement"),
    ],
)
def test_base_spec_refuses(spec, options, cure):
    with pytest.raises(DowngradeError, match=cure):
        downgrade.base_spec(*surveyed(spec, {"a": copy()}, **options))


def test_an_object_with_a_source_is_refused():
    kind, spec = TYPES["Secret"], {"placement": on(), "templateFrom": {"name": "tls"}}
    host = HostSnapshot(ConfigSpec(scope="Cluster"), [kind], objects={kind: {KEY: federated(spec)}})
    with pytest.raises(DowngradeError, match="templateFrom: KubeFed would empty the copies"):
        downgrade.base_spec(host, host.plan(kind, KEY), {})


def test_an_object_in_the_way_stops_kubefed_too():
    spec = {"placement": on("b")}
    assert downgrade.base_spec(*surveyed(spec, {}, status=reporting("ManagedLabelFalse"))) == spec


@pytest.mark.parametrize(
    ("namespace", "wish", "expected"),
    [
        pytest.param(on("a", "b"), {}, None, id="running replicas stay put"),
        pytest.param(
            on("a", "b"),
            {"rebalance": True},
            {"*": {"weight": 1}, "c": {"maxReplicas": 0}},
            id="a member without the namespace is ruled out",
        ),
    ],
)
def test_preference_spec(namespace, wish, expected):
    copies = {"a": copy(3), "b": copy(3)}
    spec = downgrade.preference_spec(*surveyed({}, copies, namespace, {"totalReplicas": 6, **wish}))
    assert (spec and spec["clusters"]) == expected


def test_replicas_that_kubefed_would_move_are_refused():
    copies = {"a": copy(6, ready=0), "b": copy(0), "c": copy(0)}
    with pytest.raises(DowngradeError, match="from a=6 to a=2,b=2,c=2"):
        downgrade.preference_spec(*surveyed({}, copies, wish={"totalReplicas": 6}))


def operations(*rows):
    return [Operation((), *row) for row in rows]


@pytest.mark.parametrize(
    ("given", "wanted", "expected"),
    [
        pytest.param(
            [("replace", "/a", 2)], {"a": 2, "l": [0]}, [("replace", "/a", 2)], id="kept as given"
        ),
        pytest.param(
            [("add", "/l/-", 1), ("add", "/l/-", 2)],
            {"a": 1, "l": [0, 1, 2]},
            [("add", "/l/-", 2), ("add", "/l", [0, 1, 2])],
            id="a repeated path",
        ),
        pytest.param([("remove", "/x", None)], {"a": 1, "l": [0]}, [], id="one that does not fit"),
        pytest.param(
            [("replace", "/a", 2)],
            {"a": 3, "l": [0]},
            [("add", "/a", 3)],
            id="an addition on the same path",
        ),
        pytest.param(
            [],
            {"l": [5], "x/y": 1},
            [("remove", "/a", None), ("replace", "/l/0", 5), ("add", "/x~1y", 1)],
            id="additions",
        ),
    ],
)
def test_operations_between(given, wanted, expected):
    base = {"a": 1, "l": [0]}
    found = downgrade.operations_between(base, wanted, operations(*given))
    assert found == operations(*expected)
    assert kubefed.overridden(base, found) == (wanted, found)


@pytest.mark.parametrize(
    ("body", "updated", "live", "expected"),
    [
        pytest.param({}, {"d": 1}, {"d": 1}, {}, id="a default is left to the server"),
        pytest.param({}, {"m": {"d": 1}}, {"m": {"d": 1, "x": 2}}, {"m": {"x": 2}}, id="new map"),
        pytest.param({"l": [1]}, {"l": [1]}, {"l": [1, 2]}, {"l": [1, 2]}, id="longer list"),
        pytest.param({"l": [{}]}, {"l": [{}]}, {"l": [{"x": 1}]}, {"l": [{"x": 1}]}, id="in list"),
        pytest.param({"x": 1}, {"x": 1}, {}, {}, id="a field that the copy lacks"),
    ],
)
def test_preserving(body, updated, live, expected):
    found = downgrade.preserving(*({"metadata": {}, "spec": s} for s in (body, updated, live)))
    assert found["spec"] == expected


def test_overrides_become_one_plain_entry_for_each_member():
    named = override({"op": "replace", "path": "/x", "value": 1}, member="b")
    templated = {"path": "/y", "valueTemplate": "${cluster.name}"}
    given = [EVERYWHERE | {"clusterOverrides": [templated]}, named, override(templated, member="x")]
    by_member = {"a": operations(("replace", "/y", "a")), "b": operations(("replace", "/x", 1))}
    assert downgrade.with_overrides({"overrides": given}, by_member | {"c": []})["overrides"] == [
        named,
        override(member="x"),
        override({"path": "/y", "value": "a"}),
    ]


def test_the_template_version_is_kubefeds():
    status = kubefed.version_status({"template": {"spec": {"foo": None}}}, {})
    assert status["templateVersion"] == "a5b8d4352d5aed51c51b93900258ccf3"  # from its own tests


@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        (None, "null"),
        ([override()], '[{"clusterName":"a"}]'),
        (
            [override({"value": {"b": "<", "a": False}, "path": "/x", "op": "add"})],
            '[{"clusterName":"a","clusterOverrides":'
            '[{"op":"add","path":"/x","value":{"a":false,"b":"\\u003c"}}]}]',
        ),
    ],
)
def test_the_overrides_version_digests_what_go_writes(overrides, text):
    expected = hashlib.md5(f'{{"overrides":{text}}}\n'.encode()).hexdigest()
    assert kubefed.version_status({"overrides": overrides}, {})["overridesVersion"] == expected


PODS = {"spec": {"containers": [{"name": n, "image": n} for n in ("one", "two", "web")]}}


def test_steps_and_images_become_what_kubefed_knows():
    level = {"name": "LEVEL", "value": "debug"}
    entry = override(
        {"op": "remove", "path": "/spec/containers/name=one"},
        {"op": "remove", "path": "/spec/containers/name=two"},
        {"op": "add", "path": "/spec/containers/name=web/env/name=LEVEL", "value": level},
    ) | {"images": [{"name": "web", "newTag": "2"}]}
    idle = {"clusterName": "b", "images": [{"name": "absent", "newTag": "2"}]}
    spec = {"template": PODS, "placement": on(), "overrides": [entry, idle]}
    _, planned, _ = surveyed(spec, {})
    by_member = {m: downgrade.without_repeats(spec, downgrade.operations(planned, m)) for m in "ab"}
    paths = [each.path for each in by_member["a"]]
    assert len(set(paths)) == len(paths)
    assert "=" not in "".join(paths)
    assert kubefed.overridden(PODS, by_member["a"])[0]["spec"]["containers"] == [
        {"name": "web", "image": "web:2", "env": [level]}
    ]
    assert "images" not in str(downgrade.with_overrides(spec, by_member))


@pytest.mark.parametrize(
    "entry",
    [
        {"clusterName": "gone", "images": [{"name": "web", "newTag": "2"}]},
        override({"op": "remove", "path": "/spec/containers/name=absent"}),
        override({"path": "/spec/x", "valueTemplate": "${cluster.values.absent}"}),
    ],
)
def test_an_entry_that_cannot_be_flattened_is_not_lost(entry):
    host, planned, _ = surveyed({"template": PODS, "placement": on(), "overrides": [entry]}, {})
    with pytest.raises(DowngradeError, match=r"spec.overrides\[0\]: cannot be rewritten"):
        downgrade.base_spec(host, planned, {}), downgrade.operations(planned, "a")
