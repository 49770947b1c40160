"""The calls that the manual shows do what the commands do."""

import re
import sys

from e2e.harness.commands import run
from kubefed_py.admin.crds import feature_crds
from kubefed_py.admin.detach import detach
from kubefed_py.admin.install import init
from kubefed_py.admin.plane import connect
from kubefed_py.api.crds import CRDS
from kubefed_py.delivery.models import FINALIZER, KUSTOMIZATIONS
from kubefed_py.objects import Key


async def test_the_manuals_example_covers_the_optional_features(fleet, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    example, with_own_client = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    example = example.replace('"host"', repr(fleet.host.name))
    example = example.replace('"cluster1"', repr(fleet.members[0].name))
    env = {"KUBECONFIG": str(fleet.kubeconfig)}
    with_own_client = with_own_client.replace('"host"', repr(fleet.host.name))
    assert fleet.members[0].name in (await run(sys.executable, "-c", with_own_client, env=env)).out
    keys = list(map(Key.of, feature_crds()))
    outdate = [{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]
    for key in keys:
        await fleet.host.patch(CRDS, key, outdate)
    try:
        ended = await run(sys.executable, "-c", example, env=env)
    finally:
        async with connect(fleet.kubeconfig) as plane:
            await init(plane)
    for key in keys:
        assert f"{key} upgraded (dry run)" in ended.out
        (version,) = (await fleet.host.get(CRDS, key))["spec"]["versions"]
        assert version["additionalPrinterColumns"]


async def test_detach_reaches_a_fleet_kustomization(fleet, namespace):
    key, said = Key(namespace, "app"), []
    spec = {"interval": "1m", "prune": True, "suspend": True}
    delivery = KUSTOMIZATIONS.manifest(key, {"finalizers": [FINALIZER]}, spec=spec)
    async with (
        fleet.controller.stopped(),
        connect(fleet.kubeconfig, dry_run=True, report=said.append) as plane,
    ):
        await fleet.host.create(KUSTOMIZATIONS, delivery)
        await detach(plane)
    assert f"FleetKustomization {key} detached (dry run)" in said
