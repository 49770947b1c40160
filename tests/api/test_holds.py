from datetime import UTC, datetime

import pytest

from kubefed_py.api.holds import Approval, Loss, read_approvals, write_approvals

NOW = datetime(2030, 1, 2, tzinfo=UTC)
LISTED = Loss(("PersistentVolumeClaim c", "Secret s"), 1, 2, "2030-01-01T00:00:00Z")
BLIND = LISTED._replace(unlisted=("pods",))


@pytest.mark.parametrize(
    ("listed", "changes", "covered"),
    [
        pytest.param(LISTED, {}, True, id="the same"),
        pytest.param(LISTED, {"total": 1, "data": 0}, True, id="less"),
        pytest.param(LISTED, {"total": 3}, False, id="one more in the same second"),
        pytest.param(LISTED, {"data": 2}, False, id="data in place of something else"),
        pytest.param(LISTED, {"newest": "2030-01-01T00:00:01Z"}, False, id="a newer one"),
        pytest.param(LISTED, {"unlisted": ("pods",)}, False, id="no longer visible"),
        pytest.param(BLIND, {"unlisted": ("pods",)}, True, id="as blind as it was"),
        pytest.param(BLIND, {"unlisted": ("secrets",)}, False, id="blind to something else"),
        pytest.param(None, {"total": 9}, True, id="an older CRD: all that there was"),
        pytest.param(None, {"newest": "2030-01-03T00:00:00Z"}, False, id="but nothing later"),
    ],
)
def test_an_approval_covers_what_was_listed(listed, changes, covered):
    stored = write_approvals({"a": Approval.of(listed and Loss.read(listed.to_json()), NOW)})
    assert read_approvals(stored)["a"].covers(LISTED._replace(**changes)) == covered


def test_a_bare_name_approves_anything_and_a_damaged_entry_nothing():
    approvals = read_approvals("a,b/1,c/x/y/z/t,,d")
    assert approvals == {"a": Approval(), "d": Approval()}
    assert approvals["a"].covers(LISTED)
    assert write_approvals(approvals) == "a,d"
