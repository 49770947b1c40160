"""What Helm's records in a member say, where they are looked for, and how often."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.delivery.helm import loader, records
from kubefed_py.delivery.helm.models import HelmReleaseSpec
from kubefed_py.delivery.helm.records import HelmRecords, RecordQuery
from kubefed_py.delivery.models import HELM_RELEASES, DeliveryKey, StepError
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Key


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        pytest.param({}, False, id="none"),
        pytest.param({"1": "deployed"}, True, id="installed"),
        pytest.param({"1": "failed"}, False, id="a failed install"),
        pytest.param({"1": "superseded", "2": "failed"}, True, id="a failed upgrade"),
        pytest.param({"9": "superseded", "10": "uninstalled"}, False, id="--keep-history"),
        pytest.param({"1": "uninstalled", "2": "deployed"}, True, id="installed again"),
        pytest.param({"x": "deployed"}, False, id="not Helm's"),
    ],
)
def test_what_records_say(statuses, expected):
    found = [{"metadata": {"labels": {"version": v, "status": s}}} for v, s in statuses.items()]
    assert records.is_installed(found) == expected


async def test_only_a_member_that_has_not_answered_is_asked_again(monkeypatch):
    asked, dead = [], {"dead"}

    async def connect(member):
        asked.append(member)
        if member in dead:
            raise KubeFedError("it is not ready")
        return member

    monkeypatch.setattr(records, "_has_release", AsyncMock(side_effect=lambda m, _: m != "new"))
    known, query, members = HelmRecords(), RecordQuery("web", ("shop",)), ["dead", "new", "old"]
    assert await known.ask(query, members, connect) == (["old"], {"dead": "it is not ready"})
    dead.clear()
    assert await known.ask(query, members, connect) == (["dead", "old"], {})
    assert asked == [*members, "dead"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({}, ("shop",), id="its own"),
        pytest.param({"targetNamespace": "open"}, ("open", "shop"), id="Helm's, then Flux's"),
        pytest.param({"targetNamespace": "closed"}, ("shop",), id="not another tenant's"),
        pytest.param({"storageNamespace": "open"}, ("open",), id="given"),
        pytest.param({"storageNamespace": "closed"}, None, id="given, and another tenant's"),
    ],
)
async def test_where_a_run_looks(monkeypatch, spec, expected):
    monkeypatch.setattr(loader, "may", AsyncMock(side_effect=lambda *a: a[-1].namespace == "open"))
    inputs = SimpleNamespace(owner=DeliveryKey(HELM_RELEASES.kind, Key("shop", "web")))
    parsed = HelmReleaseSpec.parse({"chart": {}, "placement": {}, **spec})
    unused = dict.fromkeys(("members", "history", "records"))
    made = loader.HelmReleaseLoader(inputs, None, parsed, DEFAULT_TYPES, None, Mock(), **unused)
    if expected:
        assert await made._searchable() == expected
    else:
        with pytest.raises(StepError, match=r"spec\.storageNamespace"):
            await made._searchable()
