"""Defaults that Kubernetes derives from other fields.

A server sets each once, and leaves it when the other field changes. A new copy would get another.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kubefed_py.objects import Json, Resource, dig
from kubefed_py.plan import pointers


class _Derived(NamedTuple):
    """A field whose default depends on other fields of the map at `within`."""

    within: str
    field: str
    basis: Callable[[Json], Any]
    """What the default depends on, from the map that holds the field."""


def _value_of(name: str) -> Callable[[Json], Any]:
    return lambda holder: holder.get(name)


def _is_latest(name: str) -> Callable[[Json], bool]:
    def check(holder: Json) -> bool:
        image, _, digest = str(holder.get(name)).partition("@")
        tag = image.rpartition("/")[2].partition(":")[2]
        return tag == "latest" or not (tag or digest)

    return check


def _in_pods(spec: str) -> list[_Derived]:
    return [
        _Derived(f"{spec}/containers/*", "imagePullPolicy", _is_latest("image")),
        _Derived(f"{spec}/initContainers/*", "imagePullPolicy", _is_latest("image")),
        _Derived(f"{spec}/volumes/*/image", "pullPolicy", _is_latest("reference")),
        _Derived(f"{spec}/volumes/*", "emptyDir", lambda volume: volume.keys() - {"emptyDir"}),
        # Two names for one field, each the default of the other.
        _Derived(spec, "serviceAccount", _value_of("serviceAccountName")),
        _Derived(spec, "serviceAccountName", _value_of("serviceAccount")),
    ]


_PODS = _in_pods("/spec/template/spec")
_UPDATES = _Derived("/spec/updateStrategy", "rollingUpdate", _value_of("type"))
_DERIVED: dict[str, list[_Derived]] = {
    "deployments.apps": [*_PODS, _UPDATES._replace(within="/spec/strategy")],
    "statefulsets.apps": [*_PODS, _UPDATES],
    "daemonsets.apps": [*_PODS, _UPDATES],
    "replicasets.apps": _PODS,
    "replicationcontrollers": [
        *_PODS,
        _Derived("/spec", "selector", lambda spec: dig(spec, "template", "metadata", "labels")),
    ],
    "podtemplates": _in_pods("/template/spec"),
    "cronjobs.batch": _in_pods("/spec/jobTemplate/spec/template/spec"),
    "networkpolicies.networking.k8s.io": [
        _Derived("/spec", "policyTypes", lambda spec: bool(spec.get("egress")))
    ],
}


def has_derived(target: Resource) -> bool:
    """Whether this type has any such default."""
    return target.name in _DERIVED


def stale(target: Resource, manifest: Json, live: Json, merged: Json) -> Iterator[tuple[Json, str]]:
    """Yield the defaults that `merged` has kept from `live`, though their basis has changed.

    Each is given as a map in `merged`, and its key.
    """
    for within, field, basis in _DERIVED.get(target.name, ()):
        for place in pointers.expand(pointers.parse(within), merged):
            wanted, before, after = (pointers.get(each, place) for each in (manifest, live, merged))
            if not (isinstance(after, dict) and isinstance(before, dict) and field in after):
                continue
            # A StatefulSet gets its partition only along with a defaulted type.
            is_needless = after[field] == {"partition": 0} and pointers.get(wanted, ("type",))
            is_outdated = is_needless or basis(before) != basis(after)
            if is_outdated and pointers.get(wanted, (field,)) is None:
                yield after, field
