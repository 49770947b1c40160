"""`federate -f` with a host to ask: for its types, and for the namespaces that it lacks."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from kubefed_py.admin import enable
from kubefed_py.admin.federate_placement import warn_of_placement
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controlplane.catalog import configured_types
from kubefed_py.controlplane.enabling import Enabling
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.targets import definitions_in
from kubefed_py.errors import KubeFedError
from kubefed_py.federate import namespaces
from kubefed_py.federate.files import FileOptions, federate_files, to_wrap
from kubefed_py.federate.offline_types import kinds_lacking
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, Key

_PATIENCE = 5


class NoHostError(KubeFedError):
    """No host has answered, so nothing was read from the files yet."""


async def federate_for_host(
    plane: ControlPlane, manifests: Manifests, options: FileOptions, *, enable_types: bool
) -> list[Json]:
    """Return the files' federated objects, after their namespaces. Errors go to `manifests`.

    Types are enabled only if there is no error.
    """
    try:
        async with asyncio.timeout(None if enable_types else _PATIENCE):
            plane = await plane.for_anyone()
            scope = (await plane.config()).scope
            types = configured_types(plane, await plane.stored(TYPE_CONFIGS))
    except (KubeFedError, TimeoutError) as error:
        raise NoHostError(str(error) or f"the host did not answer in {_PATIENCE}s") from None
    given = [document.obj for document in manifests.documents]
    missing = kinds_lacking(types, to_wrap(given))
    planned: list[Enabling] = []
    if missing and enable_types and not manifests.errors:
        requests = [enable.EnableRequest(each.name, each.version) for each in missing]
        planned = await enable.check(plane, requests, definitions_in(given))
    elif missing and not enable_types:
        listed = " ".join(each.name for each in missing)
        plane.report(f"warning: not enabled for federation: {listed}; pass --enable-type")
    types += [each.kind for each in planned]
    objects = federate_files(manifests, options, types)
    if manifests.errors:
        return []
    kind = next((each for each in types if each.is_namespace), None)
    if kind and scope == "Cluster":
        host = await _read_namespaces(plane, kind, namespaces.named_in(objects))
        objects = namespaces.with_namespaces(objects, host, options.placement, given)
    placed = [obj for obj in objects if obj not in given]
    await warn_of_placement(plane, options.placement, placed, kind, objects)
    for each in planned:
        for line in await enable.write(plane, each):
            plane.report(line)
    return objects


async def _read_namespaces(
    plane: ControlPlane, kind: FederatedType, named: Iterable[str]
) -> namespaces.HostNamespaces:
    """Return what the host has. What the caller may not read is taken to be there."""
    missing, federated = set(), {}
    for name in named:
        with suppress(ForbiddenError):
            if await plane.client.find(NAMESPACES, Key("", name)) is None:
                missing.add(name)
        with suppress(ForbiddenError):
            stored = await plane.client.find(kind.federated, Key(name, name))
            if stored or name != plane.namespace:  # that one is federated only on purpose
                federated[name] = stored
    return namespaces.HostNamespaces(kind, missing, federated)
