import pytest

from kubefed_py.members.attempts import Attempt
from kubefed_py.plan.intents import Remove


@pytest.mark.parametrize(
    ("uid", "now", "expected"),
    [
        pytest.param("inspected", 14, True, id="promptly"),
        pytest.param("inspected", 15, False, id="too late, since data may have arrived"),
        pytest.param("restored", 11, False, id="another object has taken the name"),
    ],
)
def test_the_gates_permission_is_for_one_object_and_a_short_time(uid, now, expected):
    attempt = Attempt(Remove("owner"), started=0, permitted_at=10, permitted_uid="inspected")
    assert attempt.may_remove(uid, now) is expected
