"""Members' values, keyed steps and images in the commands that need no cluster."""

import json

import pytest

from kubefed_py.cli.membership import _values
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import packed

MEMBER = """---
apiVersion: core.kubefed.io/v1beta1
kind: KubeFedCluster
metadata: {name: east}
spec: {values: VALUES}
"""
WEB = """apiVersion: types.kubefed.io/v1beta1
kind: FederatedDeployment
metadata: {name: web}
spec:
  placement: {clusterSelector: {}}
  template:
    spec:
      replicas: to be filled in
      selector: {matchLabels: {app: web}}
      template: {spec: {containers: [{name: web, image: nginx}]}}
  overrides:
    - clusterSelector: {}
      images: [{name: ngnix, newTag: "2"}]
      clusterOverrides:
        - {path: /spec/replicas, valueTemplate: "${cluster.values.count}"}
        - op: add
          path: /spec/template/spec/containers/name=web/env/name=A
          value:
            name: A
            value: b
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["n=3,on=true,tag=1.10,x=1.5"], {"n": 3, "on": True, "tag": "1.10", "x": 1.5}),
        (["db.host=pg", 'db.port="1"'], {"db": {"host": "pg", "port": "1"}}),
        (['zones=["a","b"],url=a?b=c,empty='], {"zones": ["a", "b"], "url": "a?b=c", "empty": ""}),
        (['{"a": {"b": "c,d=e"}}', "a.c=null"], {"a": {"b": "c,d=e", "c": None}}),
    ],
)
def test_the_flag(flags, expected):
    assert packed(_values(flags)) == packed(expected)


@pytest.mark.parametrize("flag", ["n", "=1", "a..b=1", "{a: 1}", "zones=[a]"])
def test_a_bad_flag_is_refused(flag):
    with pytest.raises(KubeFedError, match="--cluster-values: "):
        _values([flag])


def test_render_takes_values_from_a_file(kubefedctl):
    given = WEB + MEMBER.replace("VALUES", "{count: 3}")
    code, out, _ = kubefedctl("render", "-f", "-", "-ojson", stdin=given)
    assert (code, json.loads(out)["east"][0]["spec"]["replicas"]) == (0, 3)


@pytest.mark.parametrize(
    ("command", "values", "complaint"),
    [
        ("render", "[1]", "spec.values: must be a map"),
        ("render", f"{{a: {'x' * 20_000}}}", "spec.values: is over 16 KiB"),
        ("validate", f"{{a: {'x' * 20_000}}}", "spec.values: is over 16 KiB"),
        ("validate", "{count: many}", "15: east: Deployment web: spec.replicas: must be"),
    ],
    ids=["a list", "too large", "too large for validate", "of the wrong type"],
)
def test_bad_values_are_named(kubefedctl, command, values, complaint):
    code, out, err = kubefedctl(command, "-f", "-", stdin=WEB + MEMBER.replace("VALUES", values))
    assert code != 0
    assert complaint in out + err


def test_validate_points_into_an_item_that_made_its_list(kubefedctl):
    given = WEB.replace("value: b", "value: 1") + MEMBER.replace("VALUES", "{count: 3}")
    _, out, err = kubefedctl("validate", "-f", "-", stdin=given)
    assert "20: east: Deployment web: spec.template.spec.containers[0].env[0].value" in out
    assert "images[0].name: matches no container's image" in out + err


def test_with_no_members_a_field_that_a_value_fills_may_hold_anything(kubefedctl):
    code, out, err = kubefedctl("validate", "-f", "-", stdin=WEB)
    assert code == 0, out + err
