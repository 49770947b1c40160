"""The placement that `--clusters` or `--cluster-selector` asks for."""

from collections.abc import Sequence

from kubefed_py.api.model import FieldError, is_subdomain
from kubefed_py.api.selectors import parse_query
from kubefed_py.federate.wrapping import everywhere
from kubefed_py.objects import Json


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
