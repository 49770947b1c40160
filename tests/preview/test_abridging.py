"""Large changes stay readable."""

import copy

import pytest

from kubefed_py.preview.abridging import abridged
from kubefed_py.preview.difference import differences

HEAD = {"apiVersion": "v1", "kind": "A", "metadata": {}}
TEXT = "".join(f"setting{n} = {n}\n" for n in range(500))


def lines(before, after):
    return list(abridged(differences(HEAD | before, HEAD | after)))


def version(name, fields, prose="Old."):
    properties = {f"f{n}": {"type": "string", "description": prose * 99} for n in range(fields)}
    schema = {"openAPIV3Schema": {"properties": {"spec": {"properties": properties}}}}
    return {"name": name, "served": True, "schema": schema}


def test_the_upgrade_of_a_crd_is_a_few_short_lines():
    before = {"spec": {"versions": [version("v1", 400)]}}
    after = {"spec": {"versions": [version("v2", 500), version("v1", 450, "New.")]}}
    after["spec"]["versions"][1]["served"] = False
    added, schema, served = lines(before, after)
    assert added.startswith('+ spec.versions[0]: {"name":"v2"')
    assert len(added) < 250
    assert schema == (
        "~ spec.versions[1].schema.openAPIV3Schema.properties.spec.properties: "
        "fields: 100 added, 400 changed"
    )
    assert served == "~ spec.versions[1].served: true -> false"
    whole = differences(HEAD | before, HEAD | copy.deepcopy(after))
    assert (len(whole), whole[0].to_json()["after"]) == (502, after["spec"]["versions"][0])


def test_long_text_shows_the_lines_that_change():
    assert lines({"a": TEXT}, {"a": TEXT.replace("= 250", "= 0")}) == [
        "~ a: text of 501 -> 501 lines",
        "    - setting250 = 250",
        "    + setting250 = 0",
    ]


def test_a_long_line_shows_where_it_changes():
    (line,) = lines({"a": "x" * 9000 + "old"}, {"a": "x" * 9000 + "new"})
    assert line == f'~ a: ...{"x" * 30}old" -> ...{"x" * 30}new"'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param({}, {"a": TEXT}, id="new text"),
        pytest.param({"a": TEXT}, {"a": TEXT.upper()}, id="every line"),
        pytest.param({"a": TEXT}, {"a": "x" * 9000 + "\n"}, id="one long line of text"),
        pytest.param({"a": [TEXT]}, {"a": {"b": TEXT}}, id="another type"),
        pytest.param({}, {"k" * 9000: 1}, id="a long key"),
        pytest.param({}, {f"k{n}": n for n in range(5000)}, id="many keys"),
        pytest.param({"a": []}, {"a": list(range(5000))}, id="many items"),
    ],
)
def test_nothing_is_huge(before, after):
    shown = lines(before, after)
    assert 0 < len(shown) <= 60
    assert max(map(len, shown)) < 600
