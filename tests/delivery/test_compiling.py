"""From kustomize's text to what each member gets."""

from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2e.harness.delivery import config_map, marked
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.built import OrderStep
from kubefed_py.delivery.ignoring import IgnoreRule, IgnoreRules, TargetSelector
from kubefed_py.delivery.models import CommonMetadata
from kubefed_py.delivery.postbuild.substitution import check_names, finish
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.placement import Member
from kubefed_py.plan.render import render
from tests.builders import delivery

EVERYWHERE = {"clusterSelector": {}}
WEST = Member("west", {"region": "us", "Tier": "gold", "example.com/zone-id": "7"})
COMPILER = Compiler(partial(enabled_type, DEFAULT_TYPES), EVERYWHERE, delivery("team", "app"))
SOME = {"v": "x"}


def compiled(*objects, variables=None, common=None):
    return COMPILER.compile(finish(map(to_yaml, objects), variables, common))


def the_only(objects):
    ((address, obj),) = objects.items()
    return FederatedObject.read(address.type_in(DEFAULT_TYPES), obj)


def copy_of(obj, **options):
    return render(the_only(compiled(obj, **options)).revision, WEST).manifest()


@pytest.mark.parametrize(
    ("text", "variables", "expected"),
    [
        pytest.param("${v} $$ ${u:=}.", SOME, "x $ .", id="variables"),
        pytest.param("${v:=x} $$ ${a.b}", None, "${v:=x} $$ ${a.b}", id="no postBuild"),
        pytest.param("${CLUSTER_NAME}", None, "${CLUSTER_NAME}", id="nor a member's"),
        pytest.param("${CLUSTER_NAME} $$ ${v:=x}", {}, "west $ x", id="an empty postBuild"),
        pytest.param("$${CLUSTER_NAME}", SOME, "${CLUSTER_NAME}", id="escaped"),
        pytest.param("${CLUSTER_LABEL_REGION}-${v}", SOME, "us-x", id="upper-case key"),
        pytest.param("${CLUSTER_LABEL_Tier}", {}, "gold", id="mixed-case key"),
        pytest.param("${CLUSTER_LABEL_example.com/zone-id}", SOME, "7", id="any key"),
        pytest.param("${v}", {"v": "${CLUSTER_NAME}"}, "${CLUSTER_NAME}", id="expanded once"),
        pytest.param("${CLUSTER_NAMES}.", {"CLUSTER_NAMES": "a"}, "a.", id="a longer name"),
        pytest.param("${v}", {"v": "3"}, "3", id="not parsed again"),
    ],
)
def test_what_a_member_gets(text, variables, expected):
    obj = config_map("a", **{"a/b~": text})
    assert copy_of(obj, variables=variables)["data"] == {"a/b~": expected}


def test_pinned_values_reach_the_member():
    spec = {
        "type": "NodePort",
        "clusterIP": "10.0.0.53",
        "ports": [{"port": 80, "nodePort": 30080}],
    }
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec}
    assert copy_of(service)["spec"] == spec


@given(st.text("$ {}'\"\n:#a\\", max_size=8), st.text("$ {}'\"\n:#a\\", max_size=8))
def test_text_around_a_members_variable_is_kept(before, after):
    obj = config_map("a", v=f"${{before}}${{CLUSTER_NAME}}{after.replace('$', '$$')}")
    assert copy_of(obj, variables={"before": before})["data"]["v"] == f"{before}west{after}"


@pytest.mark.parametrize("variables", [{}, SOME])
@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (config_map("a", v="${CLUSTER_NAME^^}"), "take no default"),
        (config_map("a", v="${CLUSTER_LABEL_A:=x}"), "take no default"),
        (config_map("a", v="${CLUSTER_NAME-x}"), "take no default"),
        (config_map("a", v="${#CLUSTER_NAME}"), "take no default"),
        (config_map("a", v="${v:=${CLUSTER_NAME}}"), "cannot nest"),
        (config_map("a", **{"${CLUSTER_NAME}": "v"}), "not in keys"),
        (config_map("a-${CLUSTER_NAME}"), "metadata.name: must be the same"),
        ({**config_map("a"), "kind": "Secret", "sops": {}}, "SOPS"),
        ({**config_map("a"), "sops": {"mac": "ENC[]"}}, "SOPS"),
        (
            {**config_map("a"), "kind": "FederatedRole", "apiVersion": "types.kubefed.io/v1"},
            "enable role.rbac.authorization.k8s.io`",
        ),
        ({**config_map("a"), "kind": "Pie", "apiVersion": "x.io/v1"}, "enable pie.x.io`"),
        ({**config_map("a"), "apiVersion": "core.kubefed.io/v1beta1"}, "belongs on the host"),
        (config_map("a:b"), "needs a DNS name"),
    ],
)
def test_refusals(obj, message, variables):
    with pytest.raises(InvalidError, match=message):
        compiled(obj, variables=variables)


@pytest.mark.parametrize(
    ("text", "derived"),
    [
        ("${v^^}", ["HUNTER2"]),
        ("${v:1}", ["unter2"]),
        ("${unset:=${v/2/3}}", ["hunter3"]),
        ("${unset:=public}", []),
    ],
)
def test_what_is_made_of_a_value_is_secret_too(text, derived):
    variables = {"v": "hunter2"}
    assert finish([to_yaml(config_map(text))], variables, None)[0].derived == derived
    obj = config_map("a", **{text: {"${CLUSTER_NAME}": ""}})
    with pytest.raises(InvalidError, match="not in keys") as caught:
        compiled(obj, variables=variables)
    assert "unter" not in str(caught.value).lower()


def test_variables_are_checked_even_if_unused():
    for name in ("a-b", "1a", "CLUSTER_NAME", "CLUSTER_LABEL_X"):
        with pytest.raises(InvalidError, match=name):
            check_names([name])


def test_an_object_can_opt_out():
    text = "${v} ${CLUSTER_NAME} ${"
    obj = config_map("a", marked("substitute", "disabled"), v=text)
    assert copy_of(obj, variables=SOME)["data"] == {"v": text}


def test_common_metadata_wins_and_is_not_substituted():
    obj = config_map("a", {"annotations": {"at": "${CLUSTER_NAME}", "own": "${v}"}})
    copy = copy_of(obj, variables=SOME, common=CommonMetadata(annotations={"at": "${v}"}))
    assert {"at": "${v}", "own": "x"}.items() <= copy["metadata"]["annotations"].items()


def test_namespaces_come_first_and_scopes_follow_the_type():
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    items = compiled(
        config_map("a"),
        {**role, "metadata": {"name": "b", "namespace": "x"}},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "c"}},
    )
    assert list(map(str, items)) == [
        "FederatedNamespace c/c",
        "FederatedConfigMap team/a",
        "FederatedClusterRole b",
    ]
    with pytest.raises(InvalidError, match="twice"):
        compiled(config_map("a"), config_map("a", {"namespace": "team"}))


def test_what_a_person_wrote_is_not_stripped():
    spec = {"ports": [{"port": 80, "nodePort": 30080}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec}
    assert copy_of(service)["spec"] == spec


def test_one_object_can_ask_for_force():
    (obj,) = compiled(config_map("a", marked("force", "Enabled"))).values()
    assert obj["metadata"]["annotations"] == {"kubefed.io/recreate": "true"}


@pytest.mark.parametrize("name", ["orphan", "recreate", "disposable", "sensitive"])
def test_a_plain_manifests_annotation_reaches_its_federated_object(name):
    notes = {f"kubefed.io/{name}": "true"}
    (obj,) = compiled(
        config_map("a", {"annotations": {**notes, "kubefed.io/steering": "{}"}})
    ).values()
    assert obj["metadata"]["annotations"] == notes


@pytest.mark.parametrize(
    ("text", "expected"),
    [("${secret}", True), ("${unset:=${secret^^}}", True), ("${v}", False), ("$${secret}", False)],
)
def test_a_secrets_variable_makes_an_object_sensitive(text, expected):
    built = finish([to_yaml(config_map("a", v=text))], {**SOME, "secret": "y"}, None)
    objects = replace(COMPILER, secret_variables={"secret"}).compile(built)
    assert the_only(objects).sensitive == expected


def test_a_federated_object_keeps_its_placement_and_overrides():
    own = {"clusterName": "west", "clusterOverrides": [{"path": "/data/b", "value": "own"}]}
    spec = {
        "template": {"data": {"a": "${CLUSTER_NAME}", "b": "${CLUSTER_NAME}"}},
        "placement": {"clusters": []},
        "overrides": [own],
    }
    head = {"apiVersion": "types.kubefed.io/v1beta1", "kind": "FederatedConfigMap"}
    obj = {**head, "metadata": {"name": "a"}, "spec": spec}
    assert copy_of(obj, variables={})["data"] == {"a": "west", "b": "own"}
    (federated,) = compiled(obj).values()
    assert federated["spec"]["placement"] == {"clusters": []}


def test_a_name_that_is_no_dns_name_is_wrapped_and_ignore_rules_see_it():
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    rules = IgnoreRules([IgnoreRule(paths=["/rules"], target=TargetSelector(name="system:.*"))])
    built = finish([to_yaml({**head, "metadata": {"name": "system:web"}})], None, None)
    objects = replace(COMPILER, ignore_rules=rules).compile(built)
    revision = the_only(objects).revision
    assert (revision.key.name, revision.ignored) == ("system:web", (("rules",),))

    (wrapped,) = objects.values()
    assert the_only(compiled(wrapped)).copy_key.name == "system:web"
    right, wrapped["metadata"]["name"] = wrapped["metadata"]["name"], "web"
    with pytest.raises(InvalidError, match=f"must be {right}"):
        compiled(wrapped)


def test_an_order_names_objects_as_their_copies_are_named():
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    objects = (head | {"metadata": {"name": "system:x"}}, config_map("a"))
    build = finish(map(to_yaml, objects), None, None)
    steps = [each._replace(step=OrderStep(at, True, "b")) for at, each in enumerate(build)]
    (role, _), (address, obj) = COMPILER.compile(steps).items()
    [entry] = FederatedObject.read(address.type_in(DEFAULT_TYPES), obj).order.depends_on
    assert (entry.name, entry.key(address.key)) == ("system:x", role.key)
