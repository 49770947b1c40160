"""A preview of several releases does to their namespace what their runs would."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from e2e.harness.delivery import config_map
from e2e.harness.helm import write_chart
from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.delivery.apply.namespaces import listed_members
from kubefed_py.delivery.models import HELM_RELEASES
from kubefed_py.delivery.preview import expansion
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Key
from kubefed_py.preview.scenario import offline_snapshot
from kubefed_py.sandbox import binaries
from tests.builders import on
from tests.delivery.memory_host import MemoryHost


@pytest.mark.parametrize(("may_update", "expected"), [(True, {"a", "b"}), (False, {"a"})])
async def test_two_releases_in_one_namespace(
    tmp_path, monkeypatch, kustomize, may_update, expected
):
    status = {"kubernetesVersion": "v1.34.0", "apiVersions": ["v1"]}
    clusters = {name: {"metadata": {"name": name}, "status": status} for name in "abc"}

    def answering(value):
        async def answer(*_):
            return value

        return answer

    base = replace(offline_snapshot(), clusters=clusters, offline=False)
    monkeypatch.setattr(expansion.stored, "control_plane", answering(base))
    review = answering({"status": {"allowed": may_update}})
    client = SimpleNamespace(find=MemoryHost().find, items=answering([]), create=review)
    plane = SimpleNamespace(client=client, namespace=SYSTEM_NAMESPACE, fleet_info=None)
    plane.find_config = answering(None)
    plane.for_anyone = answering(plane)
    root = write_chart(tmp_path, [config_map("{{ .Release.Name }}")])
    helm, manifests = str(await binaries.helm(print)), Manifests()
    for name in "ab":
        chart = {"git": {"url": "https://example.com/x"}, "path": "."}
        spec = {"chart": chart, "placement": on(name), "targetNamespace": "web"}
        release = HELM_RELEASES.manifest(Key("team", name), spec=spec)
        manifests.add(name, json.dumps(release).encode())

    request = expansion.ExpansionRequest(
        manifests, str, [str(root)], lambda: kustomize, lambda: helm
    )
    await expansion.expand(plane, request)
    assert manifests.errors == []
    [made] = (each.obj for each in manifests.documents if each.obj["kind"] == "FederatedNamespace")
    assert listed_members(made) == expected
    warned = [each for each in manifests.warnings if "is not placed on b" in each.message]
    assert len(warned) == (0 if may_update else 1)
