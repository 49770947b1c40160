"""All that a cluster holds, and how two clusters differ."""

import asyncio

from kubefed_py.kube.discovery import discover

# Records of what happened, and addresses that each cluster picks.
_PASSING = {"Event", "Lease", "IPAddress", "ComponentStatus", "Endpoints"}
_BOOKKEEPING = {"uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"}
WHOLE = "(the object)"


def name_of(kind, namespace, name):
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


async def snapshot(cluster):
    """Return the fields of each object of every type, but for those with random names."""
    resources = [
        each.resource
        for each in await discover(cluster)
        if each.preferred and "list" in each.verbs and each.resource.kind not in _PASSING
    ]
    lists = await asyncio.gather(*map(cluster.items, resources))
    found = {}
    for resource, objects in zip(resources, lists, strict=True):
        for obj in objects:
            metadata = {k: v for k, v in obj["metadata"].items() if k not in _BOOKKEEPING}
            if "generateName" not in metadata:
                name = name_of(resource.kind, metadata.get("namespace"), metadata["name"])
                found[name] = dict(leaves({**obj, "metadata": metadata, "status": None}))
    return found


def leaves(value, path=""):
    """Yield the path and value of each scalar, empty map and empty list."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    elif value is not None:
        yield path, value


def differences(left, right):
    """Return the two values, by object and path. An object that one lacks is one difference."""
    found = {}
    for name in left.keys() | right.keys():
        if name not in left or name not in right:
            found[name, WHOLE] = (name in left, name in right)
            continue
        for path in left[name].keys() | right[name].keys():
            if (pair := (left[name].get(path), right[name].get(path)))[0] != pair[1]:
                found[name, path] = pair
    return found
