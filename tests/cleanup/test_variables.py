import pytest

from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from tests.cleanup.policies import pod, value_of

POD = pod(
    body={"ports": [1, 2], "none": None, "containers": [{"name": "c", "image": "r.io:5/a/b:1"}]},
    creationTimestamp="2026-03-01T12:00:30Z",
    annotations={"field": "name", "template": "{{ request.namespace }}", "secret": "hunter2"},
)
T = "'2026-03-04T10:20:30Z'"
VALUES = {
    "{{ target.spec.ports }}": [1, 2],
    "is {{ target.spec.ports }}": "is [1,2]",
    "{{ target.metadata.{{ target.metadata.annotations.field }} }}": "web",
    "in {{ target.metadata.annotations.template }}": "in shop",
    "in {{- target.metadata.annotations.template }}": "in {{ request.namespace }}",
    r"\{{ target }}": "{{ target }}",
    "{{ target.spec.none }}": None,
    "{{ target.spec.missing || `[]` }}": [],
    "{{ target.spec.missing || `{}` }}": {},
    "{{ target.spec.missing == `1` }}": False,
    "{{ target.spec.ports[-1] }}": 2,
    "{{ target.spec.ports[1:] }}": [2],
    "{{ [target.spec.ports, `3`][] }}": [1, 2, 3],
    "{{ images.containers.c.[registry, path, name, tag] }}": ["r.io:5", "a/b", "b", "1"],
    "{{ time_since('', '{{ target.metadata.creationTimestamp }}', '') }}": "72h0m0s",
    "{{ time_since('2006-01-02', '2026-03-04', '') }}": "12h0m30s",
    f"{{{{ time_diff('2026-03-04T10:22:00Z', {T}) }}}}": "-1m30s",
    f"{{{{ time_diff({T}, {T}) }}}}": "0s",
    "{{ [time_now(), time_now_utc()] }}": ["2026-03-04T12:00:30Z"] * 2,
    "{{ time_utc('2026-03-04T10:00:00+02:00') }}": "2026-03-04T08:00:00Z",
    f"{{{{ time_add({T}, '-1.5h') }}}}": "2026-03-04T08:50:30Z",
    f"{{{{ time_truncate({T}, '2h') }}}}": "2026-03-04T10:00:00Z",
    f"{{{{ [time_before({T}, {T}), time_after(time_now(), {T})] }}}}": [False, True],
    f"{{{{ time_between(time_now(), {T}, '2027-01-01T00:00:00Z') }}}}": True,
    "{{ time_parse('1', '86400') }}": "1970-01-02T00:00:00Z",
    "{{ time_parse('Jan 2 2006 15:04', 'Mar 4 2026 10:20') }}": "2026-03-04T10:20:00Z",
    "{{ time_parse('20060102', '20260304') }}": "2026-03-04T00:00:00Z",
    "{{ time_parse('Mon Jan _2 3:04PM -0700 06', 'Wed Mar  4 1:20PM +0100 26') }}": (
        "2026-03-04T13:20:00+01:00"
    ),
    "{{ time_parse('2006-1-2 15:04:05.000 MST', '2026-11-4 9:20:30.500 UTC') }}": (
        "2026-11-04T09:20:30Z"
    ),
    "{{ ['10' < '9', 'b' >= 'a', `9` < `10`, 'a' != 'b'] }}": [None, None, True, True],
    "{{ [regex_match('e.$', 'web'), pattern_match('e?', 'web')] }}": [True, False],
    '{{ label_match(`{"field": "name"}`, target.metadata.annotations) }}': True,
    "{{ semver_compare('1.10.0', '>=1.2.0 <2.0.0') }}": True,
    "{{ semver_compare('1.0.0', '>= 1.2.0 || !1.0.0') }}": False,
    "{{ semver_compare('1.0.0+a', '1.0.0 =1.0.0 ==1.0.0 !=1.0.0-rc.1 >1.0.0-rc.1') }}": True,
    "{{ join('-', split(to_upper('a,b'), ',')) }}": "A-B",
    "{{ [to_boolean('True'), parse_json('[1]'), to_lower('A')] }}": [True, [1], "a"],
    "{{ replace_all(trim_prefix(base64_decode('YWJi'), 'a'), 'b', 'c') }}": "cc",
    "{{ equal_fold('a', 'A') }}": True,
}


@pytest.mark.parametrize(("template", "expected"), VALUES.items(), ids=VALUES)
def test_value(template, expected):
    assert value_of({"in": [template]}, POD) == {"in": [expected]}


@pytest.mark.parametrize(
    "expression",
    [
        "target.spec.missing",
        "target.spec.none.below",
        "target.spec.ports[5].below",
        "unknown || `[]`",
        "abs(target.metadata.annotations.secret)",
        "time_since('', target.metadata.annotations.secret, '')",
        "time_add(time_now(), '1d')",
        "time_parse('20060102', '202611')",
        "time_parse('2006-01-02', '2026-1-2')",
        "time_parse('2006-12', '2026-11')",
        "time_parse('2006-01-02 3:04', '2026-01-02 12:30')",
        "time_parse('2006-01-02 -0700', '2026-01-02 Z')",
        "time_parse('2006-01-01', '2026-01-01')",
        "time_parse('1', '1_0')",
        "to_boolean(target.metadata.annotations.secret)",
        "target.metadata.annotations.secret < `1`",
        "regex_match('(', 'a')",
        "{{ target.metadata.annotations.secret }}(",
        "{{ target.metadata.annotations.secret }}()",
    ],
)
def test_an_evaluation_error_quotes_no_value(expression):
    with pytest.raises(PolicyEvaluationError) as raised:
        value_of(f"{{{{ {expression} }}}}", POD)
    assert "hunter2" not in str(raised.value)


DOUBLED = "target" + " | [@, @]" * 60
ENDLESS = {
    "printing a doubled list": f"{{{{ to_string({DOUBLED}) }}}}",
    "splicing it": f"is {{{{ {DOUBLED} }}}}",
    "comparing it": f"{{{{ ({DOUBLED}) == ({DOUBLED}) }}}}",
    "flattening it": f"{{{{ {DOUBLED} | @{'[]' * 60} }}}}",
    "doubled text": "{{ 'a'" + " | join('', [@, @])" * 60 + " }}",
    "squared text": "{{ 'aa'" + " | replace_all(@, 'a', @)" * 20 + " }}",
    "text that brings itself back": "a {{ target.metadata.annotations.again }}",
    "many Unicode classes": ("{{ regex_match('" + r"\PL|" * 200 + "', 'a') }}") * 3,
    "many repeats": ("{{ regex_match('" + "(a{999}){0}" * 90 + "', 'a') }}") * 6,
    "a large pattern": "{{ regex_match('[ab]{900}c', target.metadata.annotations.long) }}",
}


@pytest.mark.parametrize("template", ENDLESS.values(), ids=ENDLESS)
def test_endless_work_is_cut_short(template):
    notes = {"again": "{{ target.metadata.annotations.again }}.", "long": "ab" * 100_000}
    with pytest.raises(PolicyEvaluationError, match="too much work"):
        value_of(template, pod(annotations=notes))


@pytest.mark.parametrize("call", ["regex_match('^(a+)+$'", f"pattern_match('{'*a' * 30}'"])
def test_patterns_that_would_backtrack_for_ever_are_answered(call):
    assert value_of(f"{{{{ {call}, '{'a' * 200}b') }}}}") is False


def test_a_long_regular_expression_is_not_compiled():
    assert value_of(f"{{{{ regex_match('{'a' * 1024}', 'a') }}}}") is False
    with pytest.raises(PolicyEvaluationError, match="over 1024 characters"):
        value_of(f"{{{{ regex_match(replace_all('{'x' * 150}', 'x', '{'a|' * 100}'), 'a') }}}}")
