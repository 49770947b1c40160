import subprocess
import sys
from dataclasses import replace

import pytest

from kubefed_py.api.typeconfig import FederatedType, HealthExpressions
from kubefed_py.objects import Resource
from kubefed_py.status.health.checker import HealthChecker
from kubefed_py.status.health.expressions import CelHealthCheck

WIDGETS = FederatedType.wrapping(Resource("example.com", "v1", "widgets", "Widget"))
WIDGET = {
    "metadata": {"generation": 2},
    "type": "Opaque",
    "spec": {"replicas": 2, "password": "hunter2"},
    "status": {"readyReplicas": 1, "conditions": [{"type": "Synced", "status": "True"}]},
}


def judged(obj=WIDGET, **expressions):
    return HealthChecker(replace(WIDGETS, health=HealthExpressions.parse(expressions))).assess(obj)


@pytest.mark.parametrize(
    ("expressions", "state"),
    [
        ({"current": "true"}, "Healthy"),
        ({"current": "false"}, "Progressing"),
        ({"current": "true", "failed": "true"}, "Failed"),
        ({"current": "true", "failed": "true", "inProgress": "true"}, "Progressing"),
        ({"current": "true", "failed": "", "inProgress": "false"}, "Healthy"),
        ({"current": "true", "failed": "status.missing"}, "Progressing"),
        ({"current": "status.missing", "failed": "true"}, "Failed"),
        ({"current": "status.readyReplicas"}, "Progressing"),
        ({"current": "missing.field"}, "Progressing"),
    ],
    ids=str,
)
def test_the_first_that_is_true_decides(expressions, state):
    health = judged(**expressions)
    assert (health.state, health.ready, health.desired) == (state, 1, 2)


@pytest.mark.parametrize(
    "expression",
    [
        "status.conditions.filter(e, e.type == 'Synced').all(e, e.status == 'True')",
        "!has(status.phase) && status.?phase.orValue('') == ''",
        "status.conditions[?3].?type.orValue('none') == 'none'",
        "type == 'Opaque'",
        "dyn(spec.replicas) == 2 && double(size(spec)) > 0.5",
        "type(spec.password) == string && int('2') == metadata.generation",
        "spec.password.upperAscii().startsWith('H') && spec.password.matches('^h')",
        "base64.decode('YQ==') == b'a' && optional.of(1).hasValue()",
        "status.readyReplicas >= 0.5 && 'replicas' in spec && spec.replicas != null",
        "timestamp('2026-01-01T00:00:00Z') + duration('1h') > timestamp(0)",
    ],
)
def test_what_flux_accepts(expression):
    assert judged(current=expression).message == ""


@pytest.mark.parametrize(
    ("observed", "state"), [(1, "Progressing"), (2, "Failed"), ("1", "Failed")]
)
def test_an_integer_generation_comes_first(observed, state):
    obj = WIDGET | {"status": {"observedGeneration": observed}}
    assert judged(obj, current="true", failed="true").state == state


@pytest.mark.parametrize("field", ["current", "failed", "inProgress"])
@pytest.mark.parametrize("expression", ["status.(", " ", "1 + 1", "lenght(spec) > 0", "\0"])
def test_a_bad_expression_is_named_and_makes_nothing_healthy(field, expression):
    expressions = {"current": "true", field: expression}
    error = CelHealthCheck.of(HealthExpressions.parse(expressions)).error
    assert error.path == f"spec.health.{field}"
    assert judged(**expressions)[:2] == ("Progressing", "InvalidHealthCheck")


@pytest.mark.parametrize(
    "expression", ["status[spec.password]", "'a'.matches(spec.password + '(')", "spec.password"]
)
def test_an_error_quotes_no_value(expression):
    health = judged(current=expression)
    assert health.reason == "HealthCheckError"
    assert "hunter2" not in health.message


def test_the_controller_loads_the_library_only_for_expressions():
    program = "import sys, kubefed_py.manager; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(("own", "reason"), [("true", ""), ("(", "InvalidHealthCheck")])
def test_an_objects_expressions_beat_its_types(own, reason):
    health_checker = HealthChecker(replace(WIDGETS, health=HealthExpressions(current="false")))
    assert health_checker.assess(WIDGET, HealthExpressions(current=own)).reason == reason
