import pytest

from kubefed_py.api.codes import ORPHANED_COPY, UNCHECKED_MEMBER
from kubefed_py.status.events import warnings


def members(**codes):
    return {"clusters": [{"name": n, "status": c, "message": n} for n, c in codes.items()]}


def condition(reason):
    return {"conditions": [{"type": "Propagation", "reason": reason, "message": "why"}]}


@pytest.mark.parametrize(
    ("new", "events"),
    [
        (members(a=None, b="Pending", c="WaitingForRemoval") | condition("CheckClusters"), []),
        (members(a="CreationFailed"), [("CreateInClusterFailed", "a")]),
        (members(a="ClusterNotReady"), [("ClusterNotReady", "a")]),
        (
            members(a="UpdateTimedOut", b="CreationTimedOut"),
            [("OperationTimeoutError", "a (and in 1 more)")],
        ),
        (condition("InvalidName"), [("InvalidName", "why")]),
        ({"conditions": [{"type": "Stalled", "reason": "R", "message": "m"}]}, [("R", "m")]),
        ({"warnings": [ORPHANED_COPY]}, [("OrphanedCopy", ORPHANED_COPY)]),
        ({"warnings": [UNCHECKED_MEMBER]}, [("UncheckedMember", UNCHECKED_MEMBER)]),
        ({"warnings": ["x", "y"]}, [("FieldsIgnored", "x; y")]),
        (
            {"warnings": ["cannot leave a: why", "x"]},
            [("CannotLeave", "cannot leave a: why"), ("FieldsIgnored", "x")],
        ),
    ],
)
def test_a_failure_gives_one_event(new, events):
    assert list(warnings({}, new)) == events
    assert list(warnings(new, new)) == []
