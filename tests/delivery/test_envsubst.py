import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.postbuild.envsubst import BadSyntaxError, UnsetError, expand

VARIABLES = {"v": "abcabc", "empty": "", "path": "a/b/c.txt", "back": "-2", "wide": "é"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${v} ${unset}.", "abcabc ."),
        ("$v $(v) $$ $${v} $$${v}", "$v $(v) $ ${v} $abcabc"),
        ("${empty:=x} ${unset:-x} ${unset:+x} ${v=x}", "x x x abcabc"),
        ("${unset:=<${v}>$$}", "<abcabc>$$"),
        ("${#wide} ${#unset}", "2 0"),
        ("${v^} ${v^^} ${unset,}", "Abcabc ABCABC "),
        ("${v:2} ${v:1:2} ${v:${back}} ${v: 1} ${v:9}.", "cabc bc bc abcabc ."),
        ("${path#*/} ${path##*/} ${path%/*} ${path%%/*}", "b/c.txt c.txt a/b a"),
        (r"${v#[^b]} ${v#\*} ${v%[c]}", "bcabc abcabc abcabc"),
        (r"${v/b/-} ${v//b/} ${path//\//\\}", r"a-cabc acac a\b\c.txt"),
        ("${v/#a/x} ${v/%c/x} ${v/#a/}", "xbcabc abcabx abcabc"),
    ],
)
def test_forms(text, expected):
    assert expand(text, VARIABLES) == expected


@pytest.mark.parametrize(
    "text", ["${}", "${v", "${v-x}", "${a.b}", "${v/a}", "${v:0:${back}}", "${v:=" * 500]
)
def test_what_is_no_form(text):
    with pytest.raises(BadSyntaxError):
        expand(text, VARIABLES)


def test_strict_mode_spares_only_defaults():
    assert expand("${empty}${unset:=x}", VARIABLES, strict=True) == "x"
    with pytest.raises(UnsetError, match="unset is not set"):
        expand("${v:=${unset}}", VARIABLES, strict=True)


@given(st.text("${}v:=#%/\\[]*^,1", max_size=20))
def test_any_text_expands_or_is_refused_and_survives_escaping(text):
    assert expand(text.replace("$", "$$"), VARIABLES) == text
    try:
        expand(text, VARIABLES)
    except InvalidError as error:
        assert "abc" not in str(error)  # noqa: PT017


def test_fluxs_own_cases(shared):
    errors = {BadSyntaxError: "syntax", UnsetError: "unset"}
    for case in json.loads((shared / "flux-reference/substitution-cases.json").read_text()):
        try:
            result = {"output": expand(case["input"], case["vars"], strict=case["strict"])}
        except InvalidError as error:
            result = {"error": errors[type(error)]}
        assert result.items() <= case.items()
