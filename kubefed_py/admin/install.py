"""`init`: installing and upgrading what a host needs."""

import asyncio

from kubefed_py.admin import tenants
from kubefed_py.admin.crds import default_crds, feature_crds
from kubefed_py.api import names
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.api.crd_upgrade import upgraded
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import Scope
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controlplane.catalog import configured_types
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.tasks import until
from kubefed_py.kube.version import why_too_old
from kubefed_py.objects import Json, Key, Resource, dig

_ESTABLISH_TIMEOUT = 60


async def init(
    plane: ControlPlane, scope: Scope | None = None, *, tenant_roles: bool = False
) -> None:
    """Create what a host needs, and upgrade its CRDs. Existing settings are kept."""
    config = await plane.find_config()
    if why := await why_too_old(plane.client):
        plane.report(f"warning: the host {why}")
    if config and scope and dig(config, "spec", "scope") != scope:
        raise KubeFedError(f"the KubeFedConfig's scope is not {scope}, and cannot change")
    await _create_if_missing(plane, NAMESPACES, NAMESPACES.manifest(Key("", plane.namespace)))
    await asyncio.gather(*(install_crd(plane, crd) for crd in default_crds() + feature_crds()))
    if tenant_roles:
        await tenants.install_roles(plane, dig(config, "spec", "scope") or scope or "Cluster")
    if config is not None and await plane.stored(TYPE_CONFIGS):
        await asyncio.gather(*(install_crd(plane, crd) for crd in await enabled_crds(plane)))
        return  # a type that is missing now was disabled on purpose
    for kind in DEFAULT_TYPES:
        await _create_if_missing(plane, TYPE_CONFIGS, kind.manifest(plane.namespace))
    spec = ConfigSpec(scope=scope or "Cluster").to_json()
    config = CONFIGS.manifest(plane.key(names.CONFIG_NAME), spec=spec)
    await _create_if_missing(plane, CONFIGS, config)


async def enabled_crds(plane: ControlPlane) -> list[Json]:
    """Return current CRDs for the enabled types that are not default ones.

    `install_crd` keeps their short names and retainReplicas.
    """
    defaults = {kind.federated.name for kind in DEFAULT_TYPES}
    crds = {}
    for kind in configured_types(plane, await plane.stored(TYPE_CONFIGS)):
        name = kind.federated.name
        if name not in defaults and (live := await plane.client.find(CRDS, Key("", name))):
            crds[name] = federated_crd(kind.federated, TargetTraits())
            # An apply would drop those that `enable` has set.
            if annotations := live["metadata"].get("annotations"):
                crds[name]["metadata"]["annotations"] = annotations
    return list(crds.values())


async def install_crd(plane: ControlPlane, crd: Json) -> None:
    """Create or upgrade one CRD, and wait until it is served. No name or field is dropped."""
    key = Key.of(crd)
    before = await plane.client.find(CRDS, key)
    if before:
        crd = upgraded(crd, before)
    after = await plane.client.apply(CRDS, crd, dry_run=plane.dry_run)
    if before is None or before["spec"] != after["spec"]:
        plane.did(f"{CRDS.kind} {key} {'upgraded' if before else 'created'}")

    async def established() -> bool:
        status = (await plane.client.get(CRDS, key)).get("status") or {}
        accepted = find_condition(status, "NamesAccepted")
        if accepted.get("status") == "False":
            raise KubeFedError(f"{CRDS.kind} {key}: {accepted.get('message')}")
        return find_condition(status, "Established").get("status") == "True"

    if not plane.dry_run:
        await until(established, _ESTABLISH_TIMEOUT, f"{CRDS.kind} {key} is not established")


async def _create_if_missing(plane: ControlPlane, resource: Resource, obj: Json) -> None:
    if await plane.client.find(resource, Key.of(obj)) is None:
        if not plane.dry_run:
            await plane.client.create(resource, obj)
        plane.did(f"{resource.kind} {Key.of(obj)} created")
