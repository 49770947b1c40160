from functools import reduce

import pytest

from kubefed_py.api import fleet_info
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.model import InvalidError
from kubefed_py.objects import Key, packed
from kubefed_py.plan.interpolation import evaluate, variables
from kubefed_py.plan.placement import Member

VALUES = {
    "n": 3,
    "off": False,
    "zero": 0,
    "none": None,
    "db": {"host": "pg", "example.com/tier": "edge"},
    "zones": ["a", "b"],
    "sly": "${cluster.name}",
}


def cluster(values, name="a"):
    return CLUSTERS.manifest(Key("system", name), spec={"values": values, "proxyURL": "hunter2"})


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${cluster.values.n}", 3),
        ("${cluster.values.off}", False),
        ("${cluster.values.zero}", 0),
        ("${cluster.values.zones}", ["a", "b"]),
        ("${cluster.values.zones.1}", "b"),
        ("${cluster.values.db.host}", "pg"),
        ("${cluster.values.db.example.com/tier}", "edge"),
        ("${cluster.values.sly}", "${cluster.name}"),
        ("${cluster.values.n | toString}", "3"),
        ("${cluster.values.n}${cluster.values.off}", "3false"),
        ("${cluster.values.n}}", "3}"),
        ("$${cluster.values.n}", "${cluster.values.n}"),
        ("in ${cluster.values.zones}", 'in ["a","b"]'),
    ],
)
def test_a_value_alone_keeps_its_type(template, expected):
    assert packed(evaluate(template, Member.of("a", cluster(VALUES)))) == packed(expected)


@pytest.mark.parametrize("key", ["absent", "none", "n.deeper", "zones.2", "db.port"])
def test_a_missing_value_has_a_cure(key):
    with pytest.raises(InvalidError, match=f"no value '{key}'; set it in spec.values"):
        evaluate(f"${{cluster.values.{key}}}", Member.of("a", cluster(VALUES)))


@pytest.mark.parametrize("rest", ["", ".", ".a..b", ".a | quote"])
def test_a_malformed_variable_is_refused(rest):
    with pytest.raises(InvalidError, match="character 1"):
        list(variables(f"${{cluster.values{rest}}}"))


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"n": 1, "large": "x" * 20_000}, "is over 16 KiB"),
        (reduce(lambda inner, _: {"n": inner}, range(500), 1), "levels deep"),
    ],
)
def test_values_past_a_limit_fail_only_what_uses_them(values, complaint):
    for given in (cluster(values), fleet_info.public_part(cluster(values))):
        member = Member.of("a", given)
        assert evaluate("${cluster.name}", member) == "a"
        with pytest.raises(InvalidError, match=complaint):
            evaluate("${cluster.values.n}", member)


def test_tenants_get_the_values_that_fit_in_a_config_map():
    sizes = {f"m{n}": 10_000 if n % 2 else 1 for n in range(1000)}
    parts = [fleet_info.public_part(cluster({"v": "é" * (sizes[m] // 2)}, m)) for m in sizes]
    data = fleet_info.to_data({CLUSTERS: parts})
    assert 900_000 < len(data[CLUSTERS.plural].encode()) <= 1_000_000
    assert "hunter2" not in data[CLUSTERS.plural]
    published = fleet_info.objects_in({"data": data}, CLUSTERS)
    members = [Member.of(each["metadata"]["name"], each) for each in published]
    left_out = [each for each in members if each.values.problem]
    assert len(members) == 1000
    assert {sizes[each.name] for each in left_out} == {10_000}
    with pytest.raises(InvalidError, match="too large to show to tenants"):
        evaluate("${cluster.values.v}", left_out[0])
