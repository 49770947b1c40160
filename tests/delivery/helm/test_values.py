import copy

import pytest

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.delivery.helm.values import for_member, merged, read_values, with_target_path
from kubefed_py.plan.placement import Member


def test_maps_merge_and_all_else_is_replaced():
    first = {"a": {"b": 1, "c": [1, 2], "d": {"e": 1}}, "f": 1}
    before = copy.deepcopy(first)
    result = merged(first, {"a": {"c": [3], "d": None}}, {"f": {"g": None}})
    assert result == {"a": {"b": 1, "c": [3], "d": None}, "f": {"g": None}}
    assert first == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("# nothing\n---\n", {}),
        ("\ufeffa: yes\r\nb: 010\r\n", {"a": True, "b": 8}),
        ("a: {b: 1}\n---\na: {c: 2}", {"a": {"b": 1, "c": 2}}),
    ],
)
def test_reading(text, expected):
    assert read_values(text, "it") == expected


@pytest.mark.parametrize(
    "text", ["hunter2", "- hunter2", "a: *hunter2", "a: [hunter2", "hunter2: 1\nhunter2: 2"]
)
def test_an_error_quotes_nothing(text):
    with pytest.raises(InvalidError, match=r"^Secret db: ") as caught:
        read_values(text, "Secret db")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("TRUE", True),
        ("null", None),
        ("-12", -12),
        ("0", 0),
        ("012", "012"),
        ("1.5", "1.5"),
        ("9" * 19, "9" * 19),
        ("", ""),
        ("'12'", "12"),
        (r"a\,b=c", "a,b=c"),
        ("one\ntwo\n", "one\ntwo\n"),
        ("{a,2}", ["a", 2]),
    ],
)
def test_a_target_path_reads_as_set_does(text, expected):
    assert with_target_path({}, "a", text, literal=False) == {"a": expected}
    assert with_target_path({}, "a", text, literal=True) == {"a": text}


def test_a_target_path_has_indices_and_escapes():
    values = {"a": [{"b": 1}], "z": 1}
    assert with_target_path(values, r"a[2].c\.d", "x", literal=False) == {
        "a": [{"b": 1}, None, {"c.d": "x"}],
        "z": 1,
    }
    assert values == {"a": [{"b": 1}], "z": 1}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *((path, "hunter2") for path in ("", "a..b", "a[-1]", "a=b", "a[99999]", "a." * 31 + "a")),
        *(("a", text) for text in ("hunter2,admin=true", "{hunter2", "{hunter2},b={c}")),
    ],
)
def test_a_bad_target_path_or_value_is_refused(path, text):
    with pytest.raises(InvalidError, match="targetPath") as caught:
        with_target_path({}, path, text, literal=False)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${cluster.name}.${cluster.labels.a.io/b}", "one.${cluster.name}"),
        ("$${cluster.name} $${cluster.other}", "${cluster.name} ${cluster.other}"),
        ("$$ $${A} ${cluster} ${B:-${cluster.name}} ${", "$$ $${A} ${cluster} ${B:-one} ${"),
    ],
)
def test_only_our_variables_are_filled(text, expected):
    labels = {"a.io/b": "${cluster.name}"}
    assert for_member({"a": [text, 1]}, Member("one", labels)) == {"a": [expected, 1]}


@pytest.mark.parametrize(
    ("text", "problem"),
    [("${cluster.labels.zone}", "no label 'zone'"), ("${cluster.nmae}", "must start")],
)
def test_a_variable_without_a_value_names_its_path(text, problem):
    with pytest.raises(FieldError, match=problem) as caught:
        for_member({"a": [{"b": text}]}, Member("one"))
    assert caught.value.path == "values.a[0].b"
