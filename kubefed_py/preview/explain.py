"""`explain`: why one federated object's copies are where they are. It reads only the host."""

from collections.abc import Collection

from kubefed_py.api.target_names import answers_to
from kubefed_py.controlplane.catalog import Catalog, HostObjectRef
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.objects import Json
from kubefed_py.preview import explanation, stored
from kubefed_py.preview.sources import with_sources
from kubefed_py.redact import publishable


async def explain(
    plane: ControlPlane,
    target: str,
    namespace: str | None = None,
    only: Collection[str] = (),
    *,
    show_secrets: bool = False,
) -> Json:
    """Return what `explain -o json` prints for `target`, which is `KIND/NAME`."""
    plane = await plane.for_anyone()
    catalog = await Catalog.load(plane)
    named = HostObjectRef.parse(plane, catalog, target, namespace)
    kind, key = catalog.find(named.resource.name), named.stored.key
    snapshot = await stored.control_plane(plane, catalog)
    members = snapshot.members(only)
    snapshot = await stored.with_objects(plane, snapshot, [(kind, key.namespace)])
    obj = snapshot.objects[kind].get(key)
    if not (obj and answers_to(obj, named.key.name)):
        raise named.not_found()
    snapshot = await stored.with_rollouts(plane, snapshot)
    planned = (await with_sources(plane, snapshot)).plan(kind, key)
    reported = planned.obj.status.get("warnings") or ()
    warnings = map(publishable, (*(each.message for each in planned.warnings), *reported))
    return {
        "kind": kind.federated.kind,
        "namespace": key.namespace,
        "name": planned.obj.copy_key.name,
        "warnings": list(dict.fromkeys(warnings)),
        "clusters": [
            explanation.explain(
                snapshot, planned, snapshot.fleet[member], show_secrets=show_secrets
            )
            for member in members
        ],
    }
