from types import SimpleNamespace

import pytest

from kubefed_py.admin.waiting import _Progress, _Sources
from kubefed_py.controlplane.catalog import HostObjectRef
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Key
from kubefed_py.status.liveness import Liveness
from tests.builders import TYPES, federated

KIND = TYPES["Secret"]
REF = HostObjectRef(KIND.federated, Key("shop", "web"))
STATUS = {
    "observedGeneration": 1,
    "observedSourceVersion": "7",
    "conditions": [{"type": "Ready", "status": "True"}],
}


@pytest.mark.parametrize(
    ("source", "is_ready", "words"),
    [
        ({"metadata": {"resourceVersion": "7"}}, True, ""),
        ({"metadata": {"resourceVersion": "8"}}, False, "its changed source"),
        (None, False, "its changed source"),
        (ApiError.from_status(403, {"reason": "Forbidden"}), True, "Ready may be stale"),
    ],
)
async def test_ready_counts_only_for_the_hosts_version_of_the_source(source, is_ready, words):
    async def find(resource, key):
        assert (resource, key) == (KIND.target, Key("shop", "tls"))
        if isinstance(source, ApiError):
            raise source
        return source

    said = []
    plane = SimpleNamespace(client=SimpleNamespace(find=find), report=said.append)
    sources = _Sources(plane, SimpleNamespace(find=lambda _: KIND))
    view = {REF: federated({"templateFrom": {"name": "tls"}}, STATUS)}
    await sources.read([REF], view)
    assert _Progress(plane, [REF], sources).update(view, Liveness()) == is_ready
    assert words in "".join(said)
