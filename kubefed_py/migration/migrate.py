"""`migrate`: turning a host that KubeFed set up into one of ours."""

from kubefed_py.admin.crds import default_crds, feature_crds
from kubefed_py.admin.install import enabled_crds, install_crd
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS, core_crds
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.kube.builtin import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from kubefed_py.objects import Json, Key, Resource, dig


async def migrate(plane: ControlPlane) -> None:
    """Upgrade the CRDs, and retire KubeFed's webhooks. No member is touched."""
    await plane.config()
    for crd in [*await _default_crds(plane), *await enabled_crds(plane), *feature_crds()]:
        await install_crd(plane, crd)
    for resource in (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS):
        for configuration in await plane.client.items(resource):
            await _remove_kubefeds_webhooks(plane, resource, configuration)


async def _default_crds(plane: ControlPlane) -> list[Json]:
    """Return the core CRDs, and those of the default types that have not been removed."""
    core = core_crds()
    return [c for c in default_crds() if c in core or await plane.client.find(CRDS, Key.of(c))]


async def _remove_kubefeds_webhooks(
    plane: ControlPlane, resource: Resource, configuration: Json
) -> None:
    """Remove KubeFed's hooks. With its server gone, they would refuse every write they cover."""
    hooks, key = configuration.get("webhooks") or [], Key.of(configuration)
    others = [hook for hook in hooks if _service(hook) != plane.key(names.KUBEFED_WEBHOOK_SERVICE)]
    if others == hooks:
        return
    if others and not plane.dry_run:
        await plane.client.replace(resource, {**configuration, "webhooks": others})
    elif not plane.dry_run:
        same = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
        await plane.client.delete(resource, key, preconditions=same)
    plane.did(f"{resource.kind} {key} {'rid of the hooks of KubeFed' if others else 'deleted'}")


def _service(hook: Json) -> Key | None:
    service = dig(hook, "clientConfig", "service")
    return Key(service["namespace"], service["name"]) if service else None
