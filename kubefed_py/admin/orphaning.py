"""`orphaning-deletion`: whether deleting a federated object leaves its copies in the members."""

from kubefed_py.api.names import ORPHAN_ANNOTATION
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.selection import SelectedObjects
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Json, dig


def is_orphaning(obj: Json) -> bool:
    return _annotation(obj) == "true"


async def set_orphaning(plane: ControlPlane, selected: SelectedObjects, *, enabled: bool) -> None:
    """Annotate the objects. A refusal is added to `selected.failures`, and stops no other."""
    wanted = "true" if enabled else None
    verb = "leaves" if enabled else "deletes"
    for ref, obj in selected.objects.items():
        metadata = {"uid": obj["metadata"]["uid"], "annotations": {ORPHAN_ANNOTATION: wanted}}
        try:
            if _annotation(obj) != wanted and not plane.dry_run:
                await plane.client.patch(*ref.stored, {"metadata": metadata})
        except ApiError as error:
            selected.failures.append(f"{ref}: {error}")
        else:
            plane.did(f"deleting {ref} {verb} its copies")


def _annotation(obj: Json) -> object:
    return dig(obj, "metadata", "annotations", ORPHAN_ANNOTATION)
