"""Variables, from what kustomize prints to what a member gets."""

import base64
from functools import partial

import orjson
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from e2e.harness.delivery import config_map, deployment, marked
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.kustomize.build import built_in_schema
from kubefed_py.delivery.postbuild import fieldtypes, member_variables
from kubefed_py.delivery.postbuild.fieldtypes import FieldTypes
from kubefed_py.delivery.postbuild.substitution import finish
from kubefed_py.manifests.parsing import parse
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.objects import Resource
from kubefed_py.plan import pointers
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import Member
from kubefed_py.plan.render import render
from tests.builders import delivery

PIES = FederatedType.wrapping(Resource("x.io", "v1", "pies", "Pie"))
TYPE_OF = partial(enabled_type, [*DEFAULT_TYPES, PIES])
COMPILER = Compiler(TYPE_OF, {"clusterSelector": {}}, delivery("team", "app"))
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
CONTAINER = "spec/template/spec/containers/0"
HEADS = {
    "ConfigMap": "v1",
    "Secret": "v1",
    "Service": "v1",
    "Deployment": "apps/v1",
    "Pie": "x.io/v1",
    "FederatedDeployment": "types.kubefed.io/v1beta1",
    "FederatedPie": "types.kubefed.io/v1beta1",
}


def pie_crd(**fields):
    schema = {"properties": {"spec": {"type": "object", "properties": fields}}}
    versions = [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    spec = {"group": "x.io", "names": {"kind": "Pie"}, "versions": versions}
    return {**head, "metadata": {"name": "pies.x.io"}, "spec": spec}


CRD = pie_crd(
    name={"type": "string"},
    ratio={"type": "number"},
    size={"x-kubernetes-int-or-string": True},
    values={"type": "object", "x-kubernetes-preserve-unknown-fields": True},
)


def having(kind, path, value):
    """An object with `value` at `path`, where the step 0 is a list."""
    for step in reversed(path.split("/")):
        value = [value] if step == "0" else {step: value}
    metadata = {"name": "a", **value.get("metadata", {})}
    return {"apiVersion": HEADS[kind], "kind": kind, **value, "metadata": metadata}


def built(objects, variables, crds=()):
    """As the controller does it, with the build passed on in JSON."""
    rows = orjson.dumps(finish(map(to_yaml, objects), variables, None), default=tuple)
    build = list(map(Built.read, orjson.loads(rows)))
    FieldTypes(build, TYPE_OF, built_in_schema).apply(crds)
    return build


@given(st.text() | st.text("!&*#:-'\"\\{}[]$|>%@`~ \t\r\n\x85\u2028a1"))
@example("007")
@example("true")
@example("${v} $$ ${CLUSTER_NAME}")
@example("a\n---\nkind: Secret\n")
def test_any_text_reaches_a_secret_and_a_config_map(text):
    encoded = base64.b64encode(text.encode()).decode()
    objects = [
        {**SECRET, "stringData": {"plain": "${v}"}, "data": {"encoded": "${wrapped}"}},
        config_map("a", whole="${v}", part="<${v}>", by_member="${v}${CLUSTER_NAME}"),
    ]
    variables = {"v": text, "wrapped": base64.encodebytes(text.encode()).decode()}
    copies = []
    for address, obj in COMPILER.compile(built(objects, variables)).items():
        (printed,) = parse(to_yaml(obj))
        revision = FederatedObject.read(address.type_in(DEFAULT_TYPES), printed.value).revision
        copies.append(render(revision, Member("west", {})).manifest()["data"])
    assert copies == [
        {"plain": encoded, "encoded": encoded},
        {"whole": text, "part": f"<{text}>", "by_member": f"{text}west"},
    ]


@pytest.mark.parametrize(
    ("kind", "path", "text", "expected"),
    [
        ("Deployment", "spec/replicas", "3", 3),
        ("Deployment", "spec/replicas", "3\n", 3),
        ("Deployment", "spec/paused", "true", True),
        ("Deployment", "spec/template/spec/volumes/0/secret/defaultMode", "0644", 0o644),
        ("Deployment", f"{CONTAINER}/env/0/value", "3", "3"),
        ("Deployment", f"{CONTAINER}/args/0", "true", "true"),
        ("Deployment", f"{CONTAINER}/args", '[a, "1"]', ["a", "1"]),
        ("Deployment", f"{CONTAINER}/resources/limits/cpu", "0.5", "0.5"),
        ("Deployment", "spec/template/spec/nodeSelector", "a: b\nc: d", {"a": "b", "c": "d"}),
        ("Deployment", "spec/strategy/rollingUpdate/maxSurge", "25%", "25%"),
        ("Service", "spec/ports/0/targetPort", "80", 80),
        ("Service", "spec/ports/0/targetPort", "true", "true"),
        ("ConfigMap", "data/a", "[a]", "[a]"),
        ("ConfigMap", "metadata/name", "1", "1"),
        ("Pie", "metadata/labels/a", "1", "1"),
        ("Pie", "spec/name", "1", "1"),
        ("Pie", "spec/ratio", "1.50", 1.5),
        ("Pie", "spec/size", "0.5", "0.5"),
        ("Pie", "spec/values", '{"a": 1}', {"a": 1}),
        ("Pie", "spec/values/pod/metadata/annotations/a", "true", "true"),
        *[("Pie", "spec/values/a", str(each).lower(), each) for each in (3, -1, 1.5, False)],
        *[
            ("Pie", "spec/values/a", each, each)
            for each in (
                "007",
                "1.10",
                "1.0",
                "-0",
                "1e3",
                "yes",
                "null",
                "",
                "[]",
                "3\n",
                "9" * 19,
            )
        ],
        ("FederatedDeployment", "spec/template/spec/replicas", "3", 3),
        ("FederatedDeployment", f"spec/template/{CONTAINER}/env/0/value", "3", "3"),
        ("FederatedDeployment", "spec/placement/clusterSelector/matchLabels/a", "3", "3"),
        ("FederatedDeployment", "spec/suspend", "True", True),
        ("FederatedPie", "spec/template/spec/name", "3", "3"),
    ],
)
def test_a_value_takes_the_type_of_its_field(kind, path, text, expected):
    (result,) = built([having(kind, path, "${v}")], {"v": text}, [CRD])
    assert orjson.dumps(result.obj, option=orjson.OPT_SORT_KEYS) == orjson.dumps(
        having(kind, path, expected), option=orjson.OPT_SORT_KEYS
    )


def test_part_of_a_value_is_converted_only_where_a_schema_asks():
    objects = [having("Service", "spec/ports/0/port", "80${v}"), having("Pie", "spec/a", "80${v}")]
    specs = [each.obj["spec"] for each in built(objects, {"v": "80"})]
    assert specs == [{"ports": [{"port": 8080}]}, {"a": "8080"}]


def test_an_override_is_typed_by_its_path():
    operations = [
        {"path": "/spec/replicas", "value": "${v}"},
        {"path": "/metadata/labels/a~1b", "value": "${v}"},
        {"path": f"/{CONTAINER}/env/-", "value": {"value": "${v}"}},
    ]
    obj = having("FederatedDeployment", "spec/overrides/0/clusterOverrides", operations)
    (override,) = built([obj], {"v": "3"})[0].obj["spec"]["overrides"]
    assert [each["value"] for each in override["clusterOverrides"]] == [3, "3", {"value": "3"}]


def test_the_builds_crd_beats_the_hosts_and_spares_the_request():
    pie, older = having("Pie", "spec/name", "${v}"), pie_crd(name={"type": "integer"})
    assert built([pie, CRD], {"v": "1"}, [older])[0].obj["spec"] == {"name": "1"}
    for objects, missing in (([pie, config_map("a", v="${v}")], ["pies.x.io"]), ([pie, CRD], [])):
        assert (
            FieldTypes(built(objects, {"v": "a"}), TYPE_OF, built_in_schema).missing_crds()
            == missing
        )


def test_no_schema_is_loaded_for_variables_within_text():
    build = finish([to_yaml(deployment("web", "web:${v}"))], {"v": "1"}, None)
    FieldTypes(build, TYPE_OF, pytest.fail).apply([])
    assert build[0].obj == deployment("web", "web:1")


@pytest.mark.parametrize(
    ("kind", "path", "text", "message"),
    [
        (
            "Deployment",
            "spec/replicas",
            "hunter2",
            "spec.replicas: the value from v must be an int",
        ),
        ("Deployment", "spec/replicas", "", "must be an integer"),
        ("Deployment", "spec/replicas", "1.5", "must be an integer"),
        ("Deployment", "spec/paused", "1", "must be true or false"),
        ("Deployment", f"{CONTAINER}/resources/limits/cpu", "hunter2", "must be a quantity"),
        ("Deployment", f"{CONTAINER}/args", "[hunter2", "must be a list"),
        ("Deployment", "spec/selector/matchLabels", "hunter2: 1", "a part of .* must be a string"),
        ("Secret", "data/a", "hunter2!", "must be base64"),
        ("Secret", "stringData/a", "hunter2\udcff", "variable v gives is not UTF-8"),
        ("Pie", "spec/ratio", ".nan", "must be a number"),
        ("Pie", "spec/${v}", "hunter2\udcff", "not UTF-8"),
    ],
)
def test_a_value_that_does_not_fit_is_not_shown(kind, path, text, message):
    with pytest.raises(InvalidError, match=f"^{kind} a: .*{message}") as caught:
        built([having(kind, path, "${v}")], {"v": text}, [CRD])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([config_map("a", **{"${v}": "", "1": ""})], "same as another key"),
        ([having("Deployment", "spec/replicas", "${CLUSTER_LABEL_N}")], "takes no string"),
        ([having("Pie", "spec/a", "${v}"), pie_crd(a={"$ref": "b"})], "correct the CRD pies.x.io"),
        ([having("Pie", "spec/values", "${big}"), CRD], "of maps and lists"),
    ],
)
def test_refusals(objects, message):
    with pytest.raises(InvalidError, match=message):
        built(objects, {"v": "1", "big": " " * (fieldtypes.MOST_PARSED + 1)})


def test_keys_are_substituted_and_stay_strings():
    (result,) = built([config_map("a", **{"${v}": "${v}"})], {"v": "1"})
    assert result.obj["data"] == {"1": "1"}


BY_MEMBER = config_map("a", v="${CLUSTER_NAME}")
BY_HAND = {
    **having("FederatedDeployment", "spec/template/spec/a", "${CLUSTER_NAME}"),
    "metadata": {"name": "b"},
}
BY_HAND["spec"]["overrides"] = [
    {
        "clusterSelector": {},
        "clusterOverrides": [{"path": "/b", "valueTemplate": "${cluster.name}"}],
    }
]


@pytest.mark.parametrize(
    ("before", "variables", "now", "stops"),
    [
        pytest.param(BY_MEMBER, {}, BY_MEMBER, True, id="were filled in"),
        pytest.param(BY_MEMBER, {}, config_map("b", v="${CLUSTER_NAME}"), True, id="renamed"),
        pytest.param(BY_MEMBER, None, BY_MEMBER, False, id="always were text"),
        pytest.param(BY_MEMBER, {}, config_map("a", v="b"), False, id="no longer used"),
        pytest.param(
            BY_MEMBER,
            {},
            config_map("a", marked("substitute", "disabled"), v="${CLUSTER_NAME}"),
            False,
            id="opted out",
        ),
        pytest.param(BY_HAND, None, BY_HAND, False, id="an override of the user's own"),
        pytest.param(BY_HAND, None, BY_MEMBER, False, id="which has left the build"),
    ],
)
def test_losing_member_variables_is_noticed(before, variables, now, stops):
    stored = list(COMPILER.compile(built([before], variables)).values())
    build = list(COMPILER.compile(built([now], None)).values())
    literal = member_variables.left_as_text(build)
    assert bool(literal and member_variables.were_filled_in(stored, build)) == stops


@pytest.mark.parametrize(
    ("kind", "path", "text", "variables", "expected"),
    [
        ("Deployment", "spec/replicas", "${CLUSTER_VALUE_N}", {}, 3),
        ("Deployment", "spec/replicas", "${CLUSTER_VALUE_db.poolSize}", {}, 5),
        ("Deployment", f"{CONTAINER}/args", "${CLUSTER_VALUE_ARGS}", {}, ["-v"]),
        ("Service", "spec/ports/0/targetPort", "${CLUSTER_VALUE_N}", {}, 3),
        ("ConfigMap", "data/a", "${CLUSTER_VALUE_N}", {}, "3"),
        ("ConfigMap", "data/a", "${CLUSTER_VALUE_N}-${x}", {"x": "y"}, "3-y"),
        ("ConfigMap", "data/a", "${CLUSTER_VALUE_N}", {"CLUSTER_VALUE_N": "own"}, "own"),
        ("ConfigMap", "data/a", "${CLUSTER_VALUE_N:=d}", {"CLUSTER_VALUE_N": "own"}, "own"),
        ("FederatedDeployment", "spec/template/spec/replicas", "${CLUSTER_VALUE_N}", {}, 3),
    ],
)
def test_a_members_value_fits_its_field(kind, path, text, variables, expected):
    (obj,) = COMPILER.compile(built([having(kind, path, text)], variables)).values()
    values = {"n": 3, "db": {"poolSize": 5}, "args": ["-v"]}
    revision = FederatedObject.read(TYPE_OF(obj), obj).revision
    manifest = render(revision, Member.of("a", {"spec": {"values": values}})).manifest()
    in_copy = path.removeprefix("spec/template/") if kind.startswith("Federated") else path
    assert pointers.get(manifest, tuple(in_copy.split("/"))) == expected


def test_a_members_value_takes_no_default():
    with pytest.raises(InvalidError, match="take no default"):
        built([having("ConfigMap", "data/a", "${CLUSTER_VALUE_N:=1}")], {})
