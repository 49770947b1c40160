import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.cleanup.expressions.budget import Budget
from kubefed_py.cleanup.expressions.operators import holds
from kubefed_py.cleanup.models import Comparison

OPERATORS = Comparison.model_json_schema()["properties"]["operator"]["enum"]
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('0123456789.-+e*?hmsKi["]', max_size=8)
)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.just("a"), SCALARS)


def test_kyvernos_cases(shared):
    cases = json.loads((shared / "cleanup-reference/condition-cases.json").read_text())
    assert {case["operator"] for case in cases} == set(OPERATORS)
    wrong = [
        c for c in cases if holds(c["key"], c["operator"], c["value"], Budget()) != c["expected"]
    ]
    assert wrong == []


CASES = {
    "a number equals its text": (1, "Equals", "1", True),
    "text does not equal a number": ("1", "Equals", 1, False),
    "a quantity is no subject for a pattern": ("12", "Equals", "1*", False),
    "the value is a pattern": ("web-1", "Equals", "web-?", True),
    "brackets are only text": ("a", "Equals", "[a]*", False),
    "a star spans lines": ("a\nb", "Equals", "a*", True),
    "quantities compare by size": ("1Gi", "Equals", "1024Mi", True),
    "m is minutes first": ("5m", "Equals", 300, True),
    "true is not 1": ([True], "Equals", [1], False),
    "maps compare deeply": ({"a": [1]}, "Equals", {"a": [1.0]}, True),
    "types that differ are not equal": ("a", "NotEquals", 1, True),
    "an integer is not a fraction": (1, "NotEquals", 1.5, True),
    "durations order": ("90m", "GreaterThan", "1h", True),
    "a negative duration": ("-1h", "LessThan", "1s", True),
    "numeric text as seconds": ("7200", "GreaterThanOrEquals", "2h", True),
    "milli beside a quantity": ("500m", "LessThanOrEquals", "1", True),
    "versions order by part": ("1.10.0", "GreaterThan", "1.9.0", True),
    "a v is no version": ("v1.10.0", "GreaterThan", "v1.9.0", False),
    "days are no unit": ("1000h", "GreaterThan", "7d", False),
    "a bool is no number": (True, "GreaterThan", 0, False),
    "zero is a duration": ("1s", "DurationGreaterThan", "0", True),
    "a fraction is dropped": (60.9, "DurationLessThanOrEquals", "1m", True),
    "numeric text is no duration": ("60", "DurationGreaterThanOrEquals", "1s", False),
    "seconds": (59, "DurationLessThan", 60, True),
    "items compare as text": ([1.0, True], "AllIn", ["1", "true"], True),
    "keys are patterns too": ("web-*", "AnyIn", ["web-1"], True),
    "no keys are all in": ([], "AllIn", ["a"], True),
    "no keys have none outside": ([], "AnyNotIn", ["a"], False),
    "a map is nowhere": ({"a": 1}, "AllNotIn", ["b"], False),
    "a range from below zero": (-5, "AnyIn", "-5-5", True),
    "a range of quantities": ("1500Mi", "AnyIn", "1Gi-2Gi", True),
    "not provably outside": (["x"], "AnyNotIn", "1-10", False),
    "not inside": (["x"], "AllNotIn", "1-10", True),
    "a JSON list": ("b", "AnyIn", '["a", "b"]', True),
    "a JSON list holds a scalar exactly": ("b", "AnyIn", '["*"]', False),
    "other JSON fits nothing": ("4", "AnyNotIn", "5", False),
    "a number is a list for Any": ([1, 2], "AnyIn", 2, True),
    "a number is no list for All": ([2], "AllIn", 2, False),
}


@pytest.mark.parametrize(("key", "operator", "value", "expected"), CASES.values(), ids=CASES)
def test_holds(key, operator, value, expected):
    assert holds(key, operator, value, Budget()) is expected


@given(VALUES, st.sampled_from(OPERATORS), VALUES)
def test_any_json_gets_an_outcome_and_a_null_key_never_holds(key, operator, value):
    assert holds(key, operator, value, Budget()) in ((False,) if key is None else (True, False))
