import re

import pytest

from kubefed_py.api.model import InvalidError
from kubefed_py.api.selectors import LabelSelector, Selector

LABELS = {"x": {"k": "x"}, "y": {"k": "y", "a.io/b": "1"}, "blank": {"k": ""}, "none": {}}


def term(operator, *values, key="k"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def read(selector):
    return Selector.read(LabelSelector.parse(selector, "s"), "s")


@pytest.mark.parametrize(
    ("selector", "matched"),
    [
        ({}, "x y blank none"),
        ({"matchLabels": {"k": "x"}}, "x"),
        ({"matchLabels": {"k": ""}}, "blank"),
        (term("In", "x", "y"), "x y"),
        (term("NotIn", "x"), "y blank none"),
        (term("Exists"), "x y blank"),
        (term("DoesNotExist"), "none"),
        (term("Exists") | {"matchLabels": {"a.io/b": "1"}}, "y"),
    ],
)
def test_matches(selector, matched):
    assert [name for name in LABELS if read(selector).matches(LABELS[name])] == matched.split()


@pytest.mark.parametrize(
    ("selector", "problem"),
    [
        (term("in", "x"), "s.matchExpressions[0].operator"),
        (term("NotIn"), "at least one value"),
        (term("Exists", "x"), "no values"),
        *[(term("Exists", key=k), "label key") for k in ("", "/k", "a/b/c", "A/k", "k" * 64)],
        *[({"matchLabels": {"k": v}}, "label value") for v in ("a b", "-a", "a\n", "a" * 64)],
        ({"matchLabels": {"k": True}}, "s.matchLabels.k: must be a string; put it in quotes"),
    ],
)
def test_errors(selector, problem):
    with pytest.raises(InvalidError, match=re.escape(problem)):
        read(selector)
