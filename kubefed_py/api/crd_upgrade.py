"""Whether a CRD is outdated, and upgrading it so that nothing stored under it is lost."""

import re
from collections.abc import Iterator, Sequence

from kubefed_py.api import names
from kubefed_py.api.crds import PRESERVE_UNKNOWN_FIELDS, version_schema
from kubefed_py.api.model import Steps, field_path
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, dig

CURE = "have an admin run `kubefedctl init`"
_HEAD = ("apiVersion", "kind", "metadata")
_OPEN: Json = {PRESERVE_UNKNOWN_FIELDS: True}


def is_same_kind(wanted: Json, live: Json) -> bool:
    """Whether `live` is some release's form of `wanted`, and not another's CRD of that name."""
    ours, theirs = wanted["spec"], live["spec"]
    version = ours["versions"][0]["name"]
    fields = dig(version_schema(live, version), "properties", "spec", "properties") or {}
    is_ours = names.is_our_group(ours["group"]) or ours["group"] in names.LEGACY_GROUPS
    return (
        (ours["names"]["kind"], ours["scope"]) == (theirs["names"]["kind"], theirs["scope"])
        and any(each["name"] == version for each in theirs["versions"])
        and (is_ours or {"placement", "overrides"} <= fields.keys())
    )


def is_outdated(wanted: Json, live: Json) -> bool:
    """Whether `live` is of an earlier release, or drops a field that `wanted` has.

    An upgrade only adds fields and raises the release. So controllers of two releases never undo
    each other's work.
    """
    return _release(live) < _release(wanted) or bool(dropped_by(wanted, live))


def _release(crd: Json) -> tuple[int, ...]:
    label = dig(crd, "metadata", "labels", names.RELEASE_LABEL) or ""
    return tuple(map(int, re.findall(r"[0-9]+", label)[:3]))


def dropped_by(wanted: Json, live: Json) -> list[Steps]:
    """Return the fields of the CRD `wanted` that the CRD `live` prunes."""
    if live["spec"].get("preserveUnknownFields"):
        return []
    version = wanted["spec"]["versions"][0]["name"]
    return dropped_fields(version_schema(wanted, version), version_schema(live, version) or _OPEN)


def dropped_fields(wanted: Json, live: Json) -> list[Steps]:
    """Return the fields of the schema `wanted` that `live` prunes. Lists add no step to a path."""
    fields = {name: each for name, each in wanted["properties"].items() if name not in _HEAD}
    return list(_dropped({**wanted, "properties": fields}, live, ()))


def _dropped(wanted: Json, live: Json, path: Steps) -> Iterator[Steps]:
    if "type" in wanted and live.get("type", wanted["type"]) != wanted["type"]:
        return  # it refuses what it cannot keep
    is_open = live.get(PRESERVE_UNKNOWN_FIELDS) or live.get("additionalProperties")
    if wanted.get(PRESERVE_UNKNOWN_FIELDS) and not is_open and live.get("type") == "object":
        yield path
        return
    for name, child in wanted.get("properties", {}).items():
        if name in live.get("properties", {}):
            yield from _dropped(child, live["properties"][name], (*path, name))
        elif not is_open:
            yield (*path, name)
    for nested in ("items", "additionalProperties"):
        if nested in wanted and isinstance(live.get(nested), dict):
            yield from _dropped(wanted[nested], live[nested], path)


def describe(name: str, dropped: Sequence[Steps]) -> str:
    """Return the words for a CRD that drops these fields. Those of placement matter most."""
    ordered = sorted(dropped, key=lambda path: path[:2] != ("spec", "placement"))
    return f"the host's CRD {name} is outdated and drops {some_of(map(field_path, ordered))}"


def as_patch(wanted: Json, live: Json) -> Json:
    """Return the merge patch that upgrades `live`, unless it has changed since it was read."""
    metadata = {
        "resourceVersion": live["metadata"]["resourceVersion"],
        "labels": wanted["metadata"]["labels"],
    }
    return {"metadata": metadata, "spec": upgraded(wanted, live)["spec"]}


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
    if (wanted.get(PRESERVE_UNKNOWN_FIELDS) and "properties" not in wanted) or "type" not in wanted:
        return wanted
    if live.get("type", wanted["type"]) != wanted["type"]:
        return live
    node = dict(wanted)
    unlisted = _OPEN if live.get(PRESERVE_UNKNOWN_FIELDS) else {}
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
