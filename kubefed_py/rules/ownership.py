"""Who owns which fields of a live object, as its `managedFields` tell."""

from collections.abc import Collection, Iterator
from typing import Any

from kubefed_py.api import names
from kubefed_py.objects import Json, dig
from kubefed_py.rules.drift import FieldPath

_LABEL = ("f:metadata", "f:labels", f"f:{names.MANAGED_LABEL}")
_HASH = ("f:metadata", "f:annotations", f"f:{names.HASH_ANNOTATION}")
_RESTART = (
    *("f:spec", "f:template", "f:metadata", "f:annotations"),
    "f:kubectl.kubernetes.io/restartedAt",
)
_OUR_MANAGERS = (names.FIELD_MANAGER, names.KUBEFED_FIELD_MANAGER)
# The server gives this name to all that an object held before anyone's ownership was tracked.
_UNKNOWN_MANAGER = "before-first-apply"


def applied_entry(live: Json) -> Json | None:
    return next(filter(_is_our_apply, _entries(live)), None)


def is_ours(live: Json) -> bool:
    """The label alone proves nothing, because controllers copy labels to what they create."""
    return managed_label(live) == "true" and _we_own(live, _LABEL)


def was_ours(live: Json) -> bool:
    """Whether we wrote the object and never let go, whatever has become of its label."""
    return is_ours(live) or _we_own(live, _HASH)


def managed_label(live: Json) -> Any:
    return dig(live, "metadata", "labels", names.MANAGED_LABEL)


def rival(live: Json, path: FieldPath) -> str | None:
    """The other manager that owns `path`, if one does."""
    others = (entry for entry in _entries(live) if not _is_our_apply(entry))
    return next((e.get("manager") for e in others if dig(e, "fieldsV1", *path) is not None), None)


def claim(
    live: Json, spared: Collection[FieldPath], contested: Collection[FieldPath] = ()
) -> list[Json] | None:
    """Return `managedFields` in which we own what should not outlive our next apply, or None.

    That is what KubeFed wrote, what people added outside `metadata` with kubectl, and what anyone
    wrote in the list items around the `contested` paths. Fields below `spared` stay with others.
    """
    spared = (*spared, ("f:status",), _RESTART)
    regions = [_enclosing_item(path) for path in contested]
    entries: list[Json] = []
    claimed: list[FieldPath] = []
    ours, version = applied_entry(live), None
    for entry in _entries(live):
        if _is_our_apply(entry):
            continue
        scope = _claimable_scope(entry, regions)
        fields = list(_leaves(entry.get("fieldsV1") or {})) if scope else []
        taken = {f for f in fields if _below(f, scope) and not _touches(f, spared)}
        # Paths mean something only in their entry's version, so ours takes that one on. Fields of
        # a further version wait for the next round. A first apply may meet versions long gone.
        if taken and ours:
            version = version or entry.get("apiVersion")
            taken = taken if entry.get("apiVersion") == version else set()
        claimed += taken
        if not taken:
            entries.append(entry)
        elif kept := [field for field in fields if field not in taken]:
            entries.append({**entry, "fieldsV1": _tree(kept)})
    if not claimed:
        return None
    ours = ours or {
        "manager": names.FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
    }
    fields = [*_leaves(ours.get("fieldsV1") or {}), *claimed]
    respelled = {"apiVersion": version} if version else {}
    return [{**ours, **respelled, "fieldsV1": _tree(fields)}, *entries]


def _entries(live: Json) -> list[Json]:
    return live["metadata"].get("managedFields") or []


def _is_our_apply(entry: Json) -> bool:
    return (
        entry.get("manager") == names.FIELD_MANAGER
        and entry.get("operation") == "Apply"
        and not entry.get("subresource")
    )


def _we_own(live: Json, path: FieldPath) -> bool:
    return any(
        entry.get("manager") in _OUR_MANAGERS
        and dig(entry, "fieldsV1", *path) is not None
        and not _written_as_other_type(entry, live)
        for entry in _entries(live)
    )


def _written_as_other_type(entry: Json, live: Json) -> bool:
    """Each Event shows in two groups. It is a copy only for the type that wrote it."""
    groups = {str(each.get("apiVersion")).rpartition("/")[0] for each in (entry, live)}
    return live.get("kind") == "Event" and groups == {"", "events.k8s.io"}


def _claimable_scope(entry: Json, regions: list[FieldPath]) -> list[FieldPath]:
    manager = entry.get("manager", "")
    if entry.get("subresource") not in (None, "scale"):
        return []
    # Some operator's binary may have KubeFed's name too, but it would not own the label.
    was_kubefed = manager == names.KUBEFED_FIELD_MANAGER and dig(entry, "fieldsV1", *_LABEL) == {}
    if was_kubefed or manager == names.FIELD_MANAGER:
        return [()]
    if manager == _UNKNOWN_MANAGER or manager.partition("-")[0] in ("kubectl", "kubectl.exe"):
        return [(top,) for top in entry.get("fieldsV1") or {} if top != "f:metadata"]
    return regions


def _enclosing_item(path: FieldPath) -> FieldPath:
    items = [position for position, step in enumerate(path) if step.startswith("k:")]
    return path[: items[-1] + 1] if items else path


def _leaves(tree: Json, path: FieldPath = ()) -> Iterator[FieldPath]:
    for step, below in tree.items():
        if below and isinstance(below, dict):
            yield from _leaves(below, (*path, step))
        else:
            yield path if step == "." else (*path, step)


def _tree(fields: Collection[FieldPath]) -> Json:
    tree: Json = {}
    for path in sorted(fields, key=len, reverse=True):
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        if node:
            node["."] = {}
    return tree


def _below(path: FieldPath, roots: Collection[FieldPath]) -> bool:
    return any(path[: len(root)] == root for root in roots)


def _touches(path: FieldPath, roots: Collection[FieldPath]) -> bool:
    """Whether `path` is below one of `roots`, or is a map that holds one."""
    return any(path[: len(root)] == root[: len(path)] for root in roots)
