"""The namespaces that the output of `federate -f` needs, so that it applies in one go.

`kubectl apply` cannot create without updating: it would take labels off a Namespace that exists,
and replace the placement of a FederatedNamespace. So only what the host lacks is added.
"""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.federate.wrapping import everywhere, with_template
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.objects import Json, Key

_KIND = f"Federated{NAMESPACES.kind}"


class HostNamespaces(NamedTuple):
    """What a host has of some namespaces."""

    kind: FederatedType
    missing: Container[str]
    """The Namespaces that it lacks."""
    federated: Mapping[str, Json | None]
    """Each one's FederatedNamespace, or None if it needs one. What is not listed is left alone."""


def named_in(objects: Iterable[Json]) -> list[str]:
    """Return the namespaces that these federated objects are in."""
    return sorted({Key.of(obj).namespace for obj in objects} - {""})


def namespaces_first(objects: Iterable[Json]) -> list[Json]:
    return sorted(objects, key=lambda obj: obj["kind"] != _KIND)


def with_namespaces(
    objects: list[Json], host: HostNamespaces, placement: Json, given: list[Json]
) -> list[Json]:
    """Return the objects, after the Namespaces and FederatedNamespaces that the host lacks.

    Those in `given` were federated already in the files, and stay as they are.
    """
    named = named_in(objects)
    declared = {Key.of(obj).name for obj in objects if obj["kind"] == _KIND}

    def placed(name: str) -> Json:
        # All add-ons share these, so none may narrow them.
        return everywhere() if name in names.BUILT_IN_NAMESPACES else placement

    def settled(obj: Json) -> Json:
        name = Key.of(obj).name
        if obj["kind"] != _KIND or obj in given:
            return obj
        if stored := host.federated.get(name):
            return with_template(stored, obj["spec"]["template"])
        return obj | {"spec": obj["spec"] | {"placement": placed(name)}}

    added = [
        host.kind.federated.manifest(Key(name, name), spec={"placement": placed(name)})
        for name, stored in host.federated.items()
        if stored is None and name not in declared
    ]
    plain = [NAMESPACES.manifest(Key("", name)) for name in named if name in host.missing]
    return [*plain, *added, *namespaces_first(map(settled, objects))]
