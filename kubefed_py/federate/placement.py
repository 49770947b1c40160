"""The placement that `--clusters` or `--cluster-selector` asks for, and where it falls short."""

from collections.abc import Iterator, Sequence

from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.model import FieldError, is_subdomain
from kubefed_py.api.selectors import parse_query
from kubefed_py.errors import some_of
from kubefed_py.federate.wrapping import everywhere
from kubefed_py.fields.schema import suggestion
from kubefed_py.objects import Json, Key
from kubefed_py.plan.federated import read_placement
from kubefed_py.plan.placement import Member, Placement


def placement_from(clusters: Sequence[str] | None, query: str | None) -> Json:
    """Return a `spec.placement`. With neither flag, it is on every member. Raises FieldError."""
    if clusters is not None and query is not None:
        raise FieldError("--clusters", "would make --cluster-selector count for nothing; pass one")
    if clusters is not None:
        for name in clusters or [""]:
            if not is_subdomain(name):
                raise FieldError("--clusters", f"{name!r} is no member's name; write a,b,...")
        return {"clusters": [{"name": name} for name in dict.fromkeys(clusters)]}
    if query is None:
        return everywhere()
    labels: dict[str, str] = {}
    expressions = []
    for key, operator, values in parse_query(query, "--cluster-selector").terms:
        if operator == "In" and len(values) == 1 and key not in labels:
            labels[key] = min(values)
        else:
            listed = {"values": sorted(values)} if values else {}
            expressions.append({"key": key, "operator": operator, **listed})
    parts = {"matchLabels": labels, "matchExpressions": expressions}
    return {"clusterSelector": {name: part for name, part in parts.items() if part}}


def unmatched(placement: Json, members: Sequence[Member]) -> Iterator[str]:
    """Yield a warning for each part of the flags' placement that matches no member."""
    wanted, known = _read(placement), {member.name for member in members}
    for name in sorted((wanted.names or set()) - known):
        cure = suggestion(name, known) or "see `kubefedctl clusters`"
        yield f"--clusters: no member is named {name}; {cure}"
    if wanted.names is None and placement != everywhere() and not any(map(wanted.takes, members)):
        yield "--cluster-selector: matches no member; see `kubefedctl clusters`"


def left_out(placement: Json, namespace: Json, members: Sequence[Member]) -> str | None:
    """Return a warning if a FederatedNamespace keeps out members that the placement selects."""
    wanted, allowed = _read(placement), read_placement(namespace)
    if not isinstance(allowed, Placement):
        allowed = Placement()
    if allowed.count:
        return None  # what is in it goes to the members that are chosen for it, as is meant
    lacking = sorted(m.name for m in members if wanted.takes(m) and not allowed.takes(m))
    if not lacking:
        return None
    name = Key.of(namespace).name
    return (
        f"FederatedNamespace {name} leaves out {some_of(lacking)}, so nothing in it goes there; "
        f"to widen its placement, run `kubectl edit federatednamespace {name} -n {name}`"
    )


def _read(placement: Json) -> Placement:
    return Placement.read(PlacementSpec.parse(placement, "spec.placement"))
