"""Whether the old copy is put back when its successor is refused, as time passes in between."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from kubefed_py.api import names
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ApiError
from kubefed_py.members import recreate
from kubefed_py.members.attempts import Attempt
from kubefed_py.members.cache import CopyCache
from kubefed_py.members.writer import BlockedError
from kubefed_py.objects import Key
from tests.builders import TYPES, entry, on, planned

KEY, DAY = Key("shop", "web"), 86400
OLD = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {
        **KEY._asdict(),
        "uid": "old",
        "resourceVersion": "1",
        "labels": {names.MANAGED_LABEL: "true"},
        "managedFields": [
            entry(names.FIELD_MANAGER)
            | {"fieldsV1": {"f:metadata": {"f:labels": {f"f:{names.MANAGED_LABEL}": {}}}}}
        ],
    },
    "spec": {"serviceName": "old"},
}


class Writer:
    """A member that passes the successor's dry run, and then refuses it."""

    target = TYPES["Deployment"].target

    def __init__(self):
        self.live = OLD

    async def find(self, _key):
        return self.live

    async def successor(self, copy, _live):
        return copy.manifest()

    async def delete(self, _key, _seen, _options):
        self.live = OLD | {"metadata": OLD["metadata"] | {"deletionTimestamp": "now"}}
        return self.live

    async def create(self, manifest, *, dry_run=False):
        if manifest.get("spec") == OLD["spec"]:
            self.live = manifest
        elif not dry_run:
            raise ApiError.from_status(403, {"message": "no room"})


@pytest.mark.parametrize(
    ("terminating_for", "gone_for", "is_put_back"),
    [
        pytest.param(0, 60, True, id="soon after it went"),
        pytest.param(DAY, 60, True, id="after a slow termination"),
        pytest.param(0, DAY, False, id="after a long suspension"),
    ],
)
async def test_only_a_copy_that_went_lately_is_put_back(
    monkeypatch, terminating_for, gone_for, is_put_back
):
    clock = Mock(return_value=0)
    monkeypatch.setattr(recreate, "time", SimpleNamespace(monotonic=clock))
    intent = planned({"template": {}, "placement": on("a")}).intent("a")
    copies = SimpleNamespace(
        desired=SimpleNamespace(owner=Mock(), is_hosts_own=AsyncMock(return_value=False)),
        session=SimpleNamespace(gate=None),
        cache=CopyCache(Mock(), Mock(), Mock()),
        intent=lambda _: intent,
        restriction=lambda *_: None,
        is_sensitive=lambda _: False,
        log=Mock(),
    )
    writer, attempt = Writer(), Attempt(intent, 0)
    recreator = recreate.Recreator(copies, writer)
    assert await recreator.delete(KEY, intent, attempt)
    clock.return_value += terminating_for
    with pytest.raises(BlockedError, match="is terminating"):
        await recreator.create(KEY, intent, attempt)
    writer.live = None
    clock.return_value += gone_for
    with pytest.raises(KubeFedError, match="no room"):
        await recreator.create(KEY, intent, attempt)
    assert (writer.live is not None) == is_put_back
    assert KEY not in recreator.deleted


RUNNING, INITIALIZING = {"running": {}}, {"waiting": {"reason": "PodInitializing"}}


@pytest.mark.parametrize(
    ("phase", "init", "states", "expected"),
    [
        pytest.param("Running", [], [RUNNING], True, id="at work"),
        pytest.param("Pending", [RUNNING], [INITIALIZING], True, id="in an init container"),
        pytest.param("Running", [{"terminated": {"exitCode": 0}}], [RUNNING], True, id="after one"),
        pytest.param("Pending", [], [], False, id="no node takes it"),
        pytest.param(
            "Pending",
            [RUNNING],
            [{"waiting": {"reason": "ImagePullBackOff"}}],
            False,
            id="no image",
        ),
        pytest.param(
            "Running", [], [{"waiting": {"reason": "CrashLoopBackOff"}}], False, id="crashing"
        ),
        pytest.param(
            "Running", [], [{"terminated": {"exitCode": 1}}, RUNNING], False, id="a sidecar is left"
        ),
        pytest.param("Failed", [], [RUNNING], False, id="evicted"),
    ],
)
def test_when_a_hooks_pod_is_running(phase, init, states, expected):
    status = {
        "phase": phase,
        "initContainerStatuses": [{"state": each} for each in init],
        "containerStatuses": [{"state": each} for each in states],
    }
    assert recreate.is_running({"metadata": {}, "status": status}) == expected
    assert not recreate.is_running({"metadata": {"deletionTimestamp": "now"}, "status": status})
