"""The limit on an expression's cost."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from kubefed_py.api.model import InvalidError
from kubefed_py.cel.predicate import EvaluationError, Predicate

CONDITIONS = [{"type": f"T{n}", "status": "True", "message": "m" * 2000} for n in range(30)]
LARGE = {
    "metadata": {"name": "web", "generation": 1},
    "spec": {"text": "x" * 1_000_000, "items": [0] * 3000, "few": [0] * 20, "pattern": "a{999}"},
    "status": {"conditions": CONDITIONS, "phase": "web-1", "observedGeneration": 1},
}
TEN = "[0,1,2,3,4,5,6,7,8,9]"


@pytest.mark.parametrize(
    "expression",
    [
        "status.conditions.filter(e, e.type == 'T1').all(e, e.status == 'True')",
        "status.conditions.exists_one(e, e.type == 'T1' && e.message.contains('mmm'))",
        "status.?conditions.orValue([]).exists(e, e.type in ['T1', 'T2'])",
        "['T1', 'T2'].all(t, status.conditions.exists(e, e.type == t && e.status == 'True'))",
        "status.conditions.map(e, e.type).filter(t, t.startsWith('T')).size() == 30",
        "has(spec.text) && spec.text != '' && metadata.generation == status.observedGeneration",
        "status.phase.matches('^' + metadata.name + '-[0-9]{1,5}$')",
        "status.phase.split('-')[0].upperAscii().replace('W', 'w') == 'wEB'",
        "'%s-%d'.format([metadata.name, 1]) == [metadata.name, '1'].join('-')",
        "spec.items.all(n, n == 0) && {'a': 1.5}['a'] > 1.0",
        "status.?phase.optMap(p, p + '!').orValue('') == 'web-1!'",
        "timestamp(0).getHours('+01:00') == 1",
    ],
)
def test_usual_expressions_pass_on_a_large_object(expression):
    assert Predicate(expression, "f").holds_for(LARGE)


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param("spec.items.all(a, spec.items.all(b, a == b))", id="nested loops"),
        pytest.param("spec.few.all(a, size(spec.text + spec.text) > 0)", id="copies"),
        pytest.param("spec.few.map(a, spec) == spec.few.map(a, spec)", id="shared values"),
        pytest.param("spec.text.replace('x', spec.text) == ''", id="replace"),
        pytest.param("spec.text.split('').size() > 0", id="split"),
        pytest.param("status.conditions.map(e, '').join(spec.text) == ''", id="join"),
        pytest.param("spec.text.contains(spec.text)", id="search"),
        pytest.param("spec.text.matches(spec.pattern)", id="the object's pattern"),
        pytest.param("spec.items.map(n, n).size() > 0", id="a growing list"),
        pytest.param("spec.items.all(n, n in spec.items)", id="in"),
        pytest.param("spec.all(k, spec.few.all(n, spec[k] == spec[k]))", id="any key"),
        pytest.param("[[]].all(spec, .spec.items.all(a, a in .spec.items)) || spec", id="shadow"),
        pytest.param("(true ? spec.items : []).all(a, spec.items.all(b, true))", id="a branch"),
        pytest.param("spec.?items.optMap(l, l.all(a, l.all(b, true))).value()", id="optional"),
    ],
)
def test_what_the_object_makes_costly_is_never_evaluated(expression):
    predicate, calls = Predicate(expression, "f"), []
    predicate._program = SimpleNamespace(eval=lambda data: calls.append(data))
    with pytest.raises(EvaluationError, match="f may cost more than the limit of 5,000,000"):
        predicate.holds_for(LARGE)
    assert not calls


def test_what_is_costly_for_any_object_is_invalid():
    expressions = [
        "['ab']" + ".map(s, s + s)" * 24 + " == []",
        "[1]" + ".map(x, [x, x])" * 24 + " == []",
        "[1]" + ".map(x, {type(x): type(x)})" * 24 + " == []",
        "'aaaaaaaaaa'" + ".replace('a', 'aaaaaaaaaa')" * 9 + " == ''",
        f"{TEN}.all(a, " * 7 + "true" + ")" * 7,
        "optional.of('ab')" + ".optMap(s, s + s)" * 24 + ".hasValue()",
        "'%.999999999f'.format([1.0]) == ''",
        r"'a'.matches(r'\pL{1000}')",
        "'a'.matches(string(a))",
        "timestamp(0).getHours(zone) == 0",
        "timestamp(0).getHours('../zone') == 0",
        "google.protobuf.BoolValue{value: true}",
    ]
    # In a process of its own, with a limit, in case compiling one is costly too.
    program = """
import resource, sys
from kubefed_py.api.model import InvalidError
from kubefed_py.cel.predicate import Predicate
resource.setrlimit(resource.RLIMIT_DATA, (1 << 29, 1 << 29))
for expression in sys.argv[1:]:
    try:
        print(Predicate(expression, "f") and expression)
    except InvalidError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program, *expressions], text=True)
    refusal = "f: may cost more than the limit of 5,000,000; simplify it"
    assert said.splitlines() == [refusal] * len(expressions)


def test_a_long_expression_is_invalid():
    with pytest.raises(InvalidError, match="f: has over 4096 characters"):
        Predicate("true" + " " * 4093, "f")
