"""Upgrading a CRD so that nothing stored under it is lost."""

from kubefed_py.objects import Json, dig

_PRESERVE_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_OPEN: Json = {_PRESERVE_UNKNOWN: True}


def upgraded(wanted: Json, live: Json) -> Json:
    """Return the CRD `wanted`, with every name, version and field that only `live` has."""
    spec, old = dict(wanted["spec"]), live["spec"]
    short_names = [*old["names"].get("shortNames", []), *spec["names"].get("shortNames", [])]
    spec["names"] = {**spec["names"], **old["names"]}
    if short_names:
        spec["names"]["shortNames"] = list(dict.fromkeys(short_names))
    # Such a CRD dates from before pruning. Its schema must say so instead, to have defaults.
    if keeps_all := old.get("preserveUnknownFields", False):
        spec["preserveUnknownFields"] = False
    versions = {each["name"]: each for each in old["versions"]}
    for version in spec["versions"]:
        name = version["name"]
        if known := versions.get(name):
            schema = _OPEN if keeps_all else dig(known, "schema", "openAPIV3Schema") or _OPEN
            versions[name] = _version(version, known, schema)
        else:
            versions[name] = {**version, "storage": False}
    return {**wanted, "spec": {**spec, "versions": list(versions.values())}}


def _version(wanted: Json, live: Json, live_schema: Json) -> Json:
    """Return one version of the upgraded CRD. The storage version does not change."""
    schema = wanted["schema"]["openAPIV3Schema"]
    widened = _widened(schema, live_schema)
    widened["properties"]["metadata"] = schema["properties"]["metadata"]  # the server's own
    version = {**wanted, "storage": live["storage"], "schema": {"openAPIV3Schema": widened}}
    if subresources := live.get("subresources", {}) | wanted.get("subresources", {}):
        version["subresources"] = subresources
    return version


def _widened(wanted: Json, live: Json) -> Json:
    """Return the schema `wanted`, widened to keep every field that `live` kept."""
    if wanted.get(_PRESERVE_UNKNOWN) or "type" not in wanted:
        return wanted
    if live.get("type", wanted["type"]) != wanted["type"]:
        return live
    node = dict(wanted)
    unlisted = _OPEN if live.get(_PRESERVE_UNKNOWN) else {}
    for nested in ("items", "additionalProperties"):
        if nested in wanted:
            child = live.get(nested)
            node[nested] = _widened(wanted[nested], child if isinstance(child, dict) else unlisted)
    if "properties" in wanted:
        known = live.get("properties", {})
        node["properties"] = known | {
            name: _widened(child, known.get(name, unlisted))
            for name, child in wanted["properties"].items()
        }
        node |= unlisted
    return node
