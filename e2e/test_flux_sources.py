"""What it takes to read Flux's sources."""

import hashlib
import shutil
from pathlib import Path

import yaml

from e2e.harness.delivery import config_map, tenant_in
from e2e.harness.gitserver import write
from e2e.harness.helm import run_helm
from e2e.harness.waiting import eventually
from kubefed_py.api.crds import CRDS, crd_of
from kubefed_py.delivery.models import SOURCE_GROUP
from kubefed_py.kube.builtin import CONFIG_MAPS
from kubefed_py.objects import Key, Resource

CHART = Path(__file__).parents[1] / "config/chart"
ARTIFACTS = Resource(SOURCE_GROUP, "v1", "externalartifacts", "ExternalArtifact")


async def rendered(*values):
    settings = [f"--set=delivery.{each}" for each in ("enabled=true", *values)]
    ended = await run_helm("template", "kubefed", CHART, "-n", "plane", *settings)
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(ended.out) if o}


async def test_the_chart_opens_the_way_to_artifacts(fleet):
    assert "NetworkPolicy" not in {kind for kind, _ in await rendered()}
    objects = await rendered(
        "fluxNetworkPolicy.enabled=true", "fluxNetworkPolicy.namespace=default"
    )
    rules = objects["ClusterRole", "kubefed-py-delivery"]["rules"]
    assert any(ARTIFACTS.plural in rule["resources"] for rule in rules)
    policy = objects["NetworkPolicy", "allow-kubefed-py-plane"]
    await fleet.host.kubectl("create", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump(policy))
    peer = policy["spec"]["ingress"][0]["from"][0]
    labels = objects["Deployment", "kubefed-py"]["spec"]["template"]["metadata"]["labels"]
    assert peer["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "plane"}
    assert peer["podSelector"]["matchLabels"].items() <= labels.items()


async def test_an_external_artifact_is_delivered(fleet, namespace, tmp_path):
    write(tmp_path / "files", {"a.yaml": config_map("a", v="external")})
    packed = Path(shutil.make_archive(tmp_path / "a", "gztar", tmp_path / "files")).read_bytes()
    host, anything = fleet.host, {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    await host.apply(CRDS, crd_of(ARTIFACTS, {"spec": anything, "status": anything}, [], []))
    try:
        async with tenant_in(fleet, namespace, tmp_path) as tenant:
            key, tenant.git.files["/a.tar.gz"] = tenant.key("source"), packed
            artifact = {
                "revision": "first",
                "url": f"{tenant.git.url}/a.tar.gz",
                "digest": f"sha256:{hashlib.sha256(packed).hexdigest()}",
            }
            await eventually(lambda: host.create(ARTIFACTS, ARTIFACTS.manifest(key, spec={})))
            await host.patch(ARTIFACTS, key, {"status": {"artifact": artifact}}, "status")
            app = await tenant.create("app", sourceRef={"kind": ARTIFACTS.kind, "name": key.name})
            await app.reports(saying="first")
            await fleet.members[0].has(CONFIG_MAPS, tenant.key("a"), {"data/v": "external"})
    finally:
        await host.delete(CRDS, Key("", ARTIFACTS.name))
