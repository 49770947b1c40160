import json
from datetime import UTC, datetime

import pytest

from kubefed_py.kube.locks import LEADER_ANNOTATION, read_claim, seconds_held

NOW = datetime(2024, 5, 1, 12, tzinfo=UTC)


def record(**fields):
    held = {"holderIdentity": "a", "leaseDurationSeconds": 30, "renewTime": "2024-05-01T12:00:00Z"}
    return json.dumps(held | fields)


@pytest.mark.parametrize(
    ("text", "saw_it_written", "expected"),
    [
        pytest.param(None, False, 0, id="no annotation"),
        pytest.param(record(holderIdentity=""), True, 0, id="released"),
        pytest.param(record(), False, 30, id="fresh"),
        pytest.param(record(renewTime="2024-05-01T11:55:00Z"), False, 30, id="maybe a slow clock"),
        pytest.param(record(renewTime="2030-01-01T00:00:00Z"), False, 30, id="a fast clock"),
        pytest.param(record(renewTime="2024-05-01T11:00:00Z"), False, 0, id="long expired"),
        pytest.param(record(renewTime="2024-05-01T11:00:00Z"), True, 30, id="old, but renewed"),
        pytest.param(record(renewTime=None), False, 30, id="no time"),
        pytest.param(record(renewTime="2020-01-01"), False, 30, id="no zone"),
        pytest.param(record(leaseDurationSeconds="x"), False, 15, id="no duration"),
        pytest.param("not json", False, 15, id="unreadable"),
    ],
)
def test_how_long_a_lock_counts_as_held(text, saw_it_written, expected):
    lock = {"kind": "ConfigMap", "metadata": {"annotations": {LEADER_ANNOTATION: text}}}
    claim = read_claim(lock)
    assert (seconds_held(claim, NOW, saw_it_written=saw_it_written) if claim else 0) == expected
