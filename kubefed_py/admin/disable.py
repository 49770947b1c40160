"""`disable`: ending a kind's federation. Federated objects and their copies are never touched."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from kubefed_py.admin.install import install_crd
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import NAMESPACES_TYPE, TYPE_CONFIGS, FederatedType
from kubefed_py.controlplane.catalog import configured_types, wrapping_types
from kubefed_py.controlplane.enabling import wrapped_by
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.discovery import discover, resolve
from kubefed_py.kube.errors import AlreadyExistsError, RequestError
from kubefed_py.kube.tasks import poll, until
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.render import SERVER_METADATA

_STOP_TIMEOUT = 10
_GONE_TIMEOUT = 60
_MOST_NAMED = 3


async def disable(
    plane: ControlPlane,
    name: str,
    *,
    delete_crd: bool = False,
    version: str | None = None,
    federated_group: str | None = None,
) -> list[str]:
    """Delete a type's FederatedTypeConfig, and return a line about each step.

    With `delete_crd`, its CRD goes too. `version` and `federated_group` help to find that.
    """
    if (version or federated_group) and not delete_crd:
        raise KubeFedError("--version and --federated-group are only for use with --delete-crd")
    configs = {Key.of(each).name: each for each in await plane.stored(TYPE_CONFIGS)}
    kinds = {kind.name: kind for kind in configured_types(plane, configs.values())}
    if (name := name.lower()) not in configs:
        name = await _config_name(plane, name, version, list(kinds.values()))
    key, config, kind = plane.key(name), configs.get(name), kinds.get(name)
    # Refuse while the type still runs: only then can its objects be deleted cleanly.
    crd = await _deletable_crd(plane, key, kind, federated_group) if delete_crd else None

    lines = []
    stopped = False
    if config is None:
        lines.append(plane.result(TYPE_CONFIGS, key, "does not exist"))
    elif not plane.dry_run:
        stopped = await _stop(plane, config)
    if crd:
        await _delete_crd(plane, crd, config)
    if config:
        await _delete(plane, TYPE_CONFIGS, config)
        if stopped:
            await _until_gone(plane, TYPE_CONFIGS, config)
        lines.append(plane.result(TYPE_CONFIGS, key, "deleted"))
    if crd:
        lines.append(plane.result(CRDS, Key.of(crd), "deleted"))
    elif kind and not delete_crd:
        plane.report(
            f"any {kind.federated.kind} stays, and so do its copies; "
            "deleting one waits until the type is enabled again"
        )
    if config and name == NAMESPACES_TYPE:
        plane.report("warning: no namespaced type propagates until namespaces is enabled again")
    return lines


async def _config_name(
    plane: ControlPlane, name: str, version: str | None, kinds: list[FederatedType]
) -> str:
    """Return the name of the FederatedTypeConfig for any name of a kind."""
    served = await discover(plane.client)
    if not any(each.answers_to(name) for each in served):
        # Only members may serve the target.
        found = [kind.name for kind in wrapping_types(kinds, served, name)]
        if len(found) > 1:
            raise KubeFedError(f"the type {name!r} is ambiguous; use one of {', '.join(found)}")
        if found:
            return found[0]
        if "." in name:
            return name
    resource = resolve(served, name, version).resource
    return next((k.name for k in kinds if k.federated.name == resource.name), resource.name)


async def _deletable_crd(
    plane: ControlPlane, key: Key, kind: FederatedType | None, group: str | None
) -> Json | None:
    """Return the type's Federated* CRD, or None if it is gone. Raise if it must stay."""
    if kind and group not in (None, kind.federated.group):
        raise KubeFedError(
            f"--federated-group: {kind.name} is federated in {kind.federated.group}; omit the flag"
        )
    conventional = f"federated{key.name.partition('.')[0]}.{group or names.TYPES_GROUP}"
    name = kind.federated.name if kind else conventional
    crd = await plane.client.find(CRDS, Key("", name))
    if crd is None:
        plane.report(f"the CRD {name} does not exist")
        return None
    cure = "omit --delete-crd" if kind else "name the right CRD's group with --federated-group"
    if (owner := wrapped_by(crd)) not in (None, key.name):
        raise KubeFedError(f"the CRD {name} was made for {owner}; {cure}")
    if crd["spec"]["group"] == names.CORE_GROUP:
        raise KubeFedError(f"the CRD {name} belongs to the control plane; {cure}")
    # Control planes in other namespaces share the CRD.
    for config in await plane.client.items(TYPE_CONFIGS):
        if Key.of(config) != key and _uses(config, crd):
            raise KubeFedError(
                f"the CRD {name} is used by {TYPE_CONFIGS.kind} {Key.of(config)}; {cure}"
            )
    await _check_empty(plane, crd)
    return crd


def _uses(config: Json, crd: Json) -> bool:
    """Whether a FederatedTypeConfig, even an invalid one, names this CRD."""
    used = [dig(config, "spec", "federatedType", field) for field in ("group", "kind")]
    return used == [crd["spec"]["group"], crd["spec"]["names"]["kind"]]


def _resource_of(crd: Json) -> Resource:
    spec = crd["spec"]
    kind, plural = spec["names"]["kind"], spec["names"]["plural"]
    version = next((each["name"] for each in spec["versions"] if each["served"]), None)
    if version is None:
        raise KubeFedError(f"the CRD {Key.of(crd)} serves no version, so it may hide objects")
    return Resource(spec["group"], version, plural, kind, spec["scope"] == "Namespaced")


async def _check_empty(plane: ControlPlane, crd: Json) -> str:
    """Return a resourceVersion at which the CRD has no objects. Raise if it has any."""
    page = await plane.client.read(_resource_of(crd).collection(), {"limit": str(_MOST_NAMED)})
    if page["items"]:
        raise _not_empty(crd, page["items"], has_more=bool(page["metadata"].get("continue")))
    return str(page["metadata"]["resourceVersion"])


def _not_empty(crd: Json, objects: list[Json], *, has_more: bool = False) -> KubeFedError:
    listed = ", ".join(str(Key.of(each)) for each in objects) + (" and more" if has_more else "")
    cure = "delete them while the type is enabled, or omit --delete-crd"
    return KubeFedError(f"the CRD {Key.of(crd)} still has objects: {listed}; {cure}")


async def _stop(plane: ControlPlane, config: Json) -> bool:
    """Turn propagation off. Return whether a controller has confirmed it."""
    key = Key.of(config)
    patched = await plane.client.patch(TYPE_CONFIGS, key, {"spec": {"propagation": "Disabled"}})

    async def stopped() -> bool:
        now = await plane.client.find(TYPE_CONFIGS, key)
        return now is None or (
            dig(now, "status", "propagationController") == "NotRunning"
            and now["status"]["observedGeneration"] >= patched["metadata"]["generation"]
        )

    with suppress(TimeoutError):
        return await poll(stopped, _STOP_TIMEOUT)
    plane.report(
        f"warning: no controller answered in {_STOP_TIMEOUT}s; "
        f"{TYPE_CONFIGS.kind} {key} will be gone once one runs"
    )
    return False


async def _delete_crd(plane: ControlPlane, crd: Json, config: Json | None) -> None:
    """Delete the CRD if it is still empty. On failure, restore the type's propagation."""
    try:
        version = await _check_empty(plane, crd)  # someone may have created one while we waited
        if not plane.dry_run and (late := await _delete_watching(plane, crd, version)):
            await _put_back(plane, crd, late)
            raise _not_empty(crd, late)
    except KubeFedError:
        if config and not plane.dry_run:
            before = {"spec": {"propagation": config["spec"]["propagation"]}}
            await plane.client.patch(TYPE_CONFIGS, Key.of(config), before)
        raise


async def _delete_watching(plane: ControlPlane, crd: Json, version: str) -> list[Json]:
    """Delete the CRD, and return the objects that were created since `version`, and went with it.

    Kubernetes has no way to delete a CRD only if it is empty.
    """
    late: dict[Key, Json] = {}

    async def collect(events: AsyncIterator[tuple[str, Json]]) -> None:
        with suppress(RequestError):  # the watch ends with the CRD
            async for change, obj in events:
                if change in ("ADDED", "MODIFIED"):
                    late[Key.of(obj)] = obj

    async with aclosing(plane.client.watch(_resource_of(crd), version)) as events:
        await anext(events)  # it is open
        collecting = asyncio.create_task(collect(events))
        try:
            await _delete(plane, CRDS, crd)
            await _until_gone(plane, CRDS, crd)
        finally:
            collecting.cancel()
            await asyncio.wait([collecting])
    return list(late.values())


async def _put_back(plane: ControlPlane, crd: Json, objects: list[Json]) -> None:
    """Create the CRD and its objects again. None had a copy, since the type was stopped."""
    await install_crd(plane, _as_new(crd))
    for obj in objects:
        with suppress(AlreadyExistsError):
            await plane.client.create(_resource_of(crd), _as_new(obj))


def _as_new(obj: Json) -> Json:
    metadata = {k: v for k, v in obj["metadata"].items() if k not in SERVER_METADATA}
    return {k: v for k, v in obj.items() if k != "status"} | {"metadata": metadata}


async def _delete(plane: ControlPlane, resource: Resource, obj: Json) -> None:
    if not plane.dry_run:
        same = {"uid": obj["metadata"]["uid"]}
        await plane.client.delete(resource, Key.of(obj), preconditions=same)


async def _until_gone(plane: ControlPlane, resource: Resource, obj: Json) -> None:
    """Wait until the object is gone, so that an `enable` may follow at once."""

    async def gone() -> bool:
        now = await plane.client.find(resource, Key.of(obj))
        return bool(dig(now, "metadata", "uid") != obj["metadata"]["uid"])

    failure = f"{resource.kind} {Key.of(obj)} is still being deleted; check its finalizers"
    await until(gone, _GONE_TIMEOUT, failure)
