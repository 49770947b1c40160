"""Telling the values that a person pinned in an object from those that its cluster assigned."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from kubefed_py.api.model import field_path
from kubefed_py.fields.fieldsets import DEFAULT_KEYS, item_step
from kubefed_py.fields.ownership import UNKNOWN_MANAGER
from kubefed_py.objects import Json, dig, group_of, maps_in
from kubefed_py.plan.render import LAST_APPLIED

BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_SERVER_METADATA = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "selfLink")
_CLUSTER_MANAGERS = ("kube-controller-manager", "kube-scheduler", "k3s", UNKNOWN_MANAGER)

_Path = tuple[str | Json, ...]
"""A step is a field's name, or the keys of a list's item."""


class _Field(NamedTuple):
    """A field that a cluster fills in, unless a person has."""

    path: _Path
    portable: bool = False
    """Whether an assigned value is likely to work in other clusters, so that in doubt it stays."""


class Guesses(NamedTuple):
    """The fields, with their values, of which it is not known who set them."""

    dropped: list[str]
    kept: list[str]
    """A server-side apply owns a field even if it left it blank for the server to fill."""


def drop_assigned(obj: Json) -> Guesses:
    """Remove in place what a cluster assigned, and return where that was a guess."""
    guesses = Guesses([], [])
    fields = list(_assignable(obj))
    if not fields or not _is_from_cluster(obj):
        return guesses
    applied = _last_applied(obj)
    entries = maps_in(obj["metadata"].get("managedFields"))
    for path, portable in fields:
        if _value(obj, path) in (None, "") or _value(applied, path):
            continue
        owners = [each for each in entries if _owns(each.get("fieldsV1"), path)]
        if clients := [each for each in owners if each.get("manager") not in _CLUSTER_MANAGERS]:
            if not portable and all(each.get("operation") == "Apply" for each in clients):
                guesses.kept.append(_describe(obj, path))
        elif entries and all(each.get("manager") != UNKNOWN_MANAGER for each in owners):
            _remove(obj, path)
        elif applied or not portable:
            guesses.dropped.append(_describe(obj, path))
            _remove(obj, path)
    return guesses


def _is_from_cluster(obj: Json) -> bool:
    """Whether the object was read from a cluster, and not written by hand or by a generator."""
    metadata = obj["metadata"]
    traces = (dig(metadata, "annotations", name) for name in (LAST_APPLIED, BOUND_BY_CONTROLLER))
    return any(map(metadata.get, _SERVER_METADATA)) or any(traces)


def _last_applied(obj: Json) -> Any:
    try:
        return orjson.loads(dig(obj, "metadata", "annotations", LAST_APPLIED) or "null")
    except orjson.JSONDecodeError:
        return None


def _owns(fields: Any, path: _Path) -> bool:
    """Whether a `fieldsV1` of managedFields has this path."""
    for step in path:
        if isinstance(step, str):
            fields = dig(fields, f"f:{step}")
        elif fields != {}:  # or else the list is owned as a whole
            fields = dig(fields, item_step(step, step))
    return fields is not None


def _value(node: Any, path: _Path) -> Any:
    for step in path:
        if isinstance(step, str):
            node = dig(node, step)
        else:
            node = next((item for item in maps_in(node) if _keys(item, *step) == step), None)
    return node


def _keys(item: Json, *names: str) -> Json:
    return {name: item.get(name) or DEFAULT_KEYS.get(name) for name in names}


def _remove(obj: Json, path: _Path) -> None:
    parent, last = _value(obj, path[:-1]), path[-1]
    if isinstance(last, str):
        del parent[last]
        return
    parent.remove(_value(obj, path))
    if not parent:
        _remove(obj, path[:-1])


def _describe(obj: Json, path: _Path) -> str:
    """Return the field and its value, as in `spec.ports[0].nodePort (30080)`."""
    steps = [
        step if isinstance(step, str) else _value(obj, path[:at]).index(_value(obj, path[: at + 1]))
        for at, step in enumerate(path)
    ]
    value = _value(obj, path)
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    return f"{field_path(steps)} ({text})"


def _assignable(obj: Json) -> Iterator[_Field]:
    """Yield the fields that a cluster fills in for an object of this kind."""
    spec = obj.get("spec")
    match group_of(obj), obj["kind"]:
        case "", "PersistentVolumeClaim":
            yield _Field(("spec", "storageClassName"), portable=True)
            yield _Field(("metadata", "annotations", "volume.kubernetes.io/selected-node"))
        case "", "Pod":
            yield _Field(("spec", "nodeName"))
            yield _Field(("spec", "priority"), portable=True)
        case "", "Service":
            if dig(spec, "clusterIP") != "None" and dig(spec, "clusterIPs") != ["None"]:
                yield from (_Field(("spec", "clusterIP")), _Field(("spec", "clusterIPs")))
            yield _Field(("spec", "ipFamilies"), portable=True)
            yield _Field(("spec", "ipFamilyPolicy"), portable=True)
            yield _Field(("spec", "healthCheckNodePort"))
            for port in maps_in(dig(spec, "ports")):
                yield _Field(("spec", "ports", _keys(port, "port", "protocol"), "nodePort"))
        case "", "ServiceAccount":
            generated = re.escape(obj["metadata"]["name"]) + "-(token|dockercfg)-[a-z0-9]{5}"
            for secret in maps_in(obj.get("secrets")):
                if re.fullmatch(generated, str(secret.get("name"))):
                    yield _Field(("secrets", _keys(secret, "name")))
