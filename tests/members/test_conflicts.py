from kubefed_py.members.conflicts import RESET_AFTER, ConflictBackoff, backoff_message
from kubefed_py.status.observed import Observed


def test_repairs_slow_down_to_a_limit_until_one_lasts():
    backoff, now, pauses = ConflictBackoff(), 1000.0, []
    for _ in range(13):
        backoff = backoff.after_drift(now)
        pauses.append(backoff.pause(now))
        now += pauses[-1]
        backoff = backoff.after_repair(now)
    assert pauses == [0, 0, 0, 0, 0, 5, 10, 20, 40, 80, 160, 300, 300]
    assert backoff.after_drift(now + RESET_AFTER + 1).pause(now + RESET_AFTER + 1) == 0


def test_the_complaint_names_the_rival_and_the_field():
    drift = frozenset({("f:spec", "f:replicas")})
    seen = Observed("u", "1", "h", True, False, None, (), True, drift=drift, other_manager="hpa")
    assert backoff_message(seen).startswith("hpa keeps changing spec.replicas")
    assert 'ignoreFields: ["/spec/replicas"]' in backoff_message(seen)
    assert "HorizontalPodAutoscaler web also sets" in backoff_message(seen, "web")
    assert "keeps deleting" in backoff_message(None)
