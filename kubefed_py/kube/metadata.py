"""Changing an object's finalizers and annotations without overwriting what another has written."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ConflictError, NamespaceNotFoundError, NotFoundError
from kubefed_py.objects import Json, Key, Resource

T = TypeVar("T")

Annotations = Mapping[str, str | None]
"""Annotations to set. None removes one."""


async def annotate(
    client: Client, resource: Resource, key: Key, version: str, annotations: Annotations
) -> Json:
    """Patch annotations, and return the object. Raise ConflictError if it is not at `version`."""
    metadata = {"resourceVersion": version, "annotations": annotations}
    return await client.patch(resource, key, {"metadata": metadata})


async def set_finalizer(
    client: Client,
    resource: Resource,
    obj: Json,
    name: str,
    *,
    present: bool,
    annotations: Annotations | None = None,
) -> Json | None:
    """Add or remove a finalizer, and patch any `annotations` in the same write.

    Return the written object, or None if there was nothing to write. Raise ConflictError if the
    object has changed since `obj` was read.
    """
    finalizers = obj["metadata"].get("finalizers") or []
    metadata: Json = {}
    if present and name not in finalizers:
        metadata["finalizers"] = [*finalizers, name]
    elif not present and name in finalizers:
        metadata["finalizers"] = [each for each in finalizers if each != name]
    if annotations is not None:
        metadata["annotations"] = annotations
    if not metadata:
        return None
    metadata["resourceVersion"] = obj["metadata"]["resourceVersion"]
    return await client.patch(resource, Key.of(obj), {"metadata": metadata})


async def retry_on_conflict(
    client: Client,
    resource: Resource,
    key: Key,
    write: Callable[[Json], Awaitable[T]],
    obj: Json | None = None,
) -> T | None:
    """Return the result of `write(obj)`, reading the object anew after each conflict.

    Without `obj`, it is read first. Return None if it is gone. One that has outlived its namespace
    cannot be written, which raises NamespaceNotFoundError.
    """
    obj = obj or await client.find(resource, key)
    while obj is not None:
        try:
            return await write(obj)
        except NamespaceNotFoundError:
            raise
        except NotFoundError:
            return None
        except ConflictError:
            tried, obj = obj, await client.find(resource, key)
            if obj == tried:  # no other writer caused it, so it would come again
                raise
    return None
