"""Whether a live object is our copy, and who wrote which of its fields, as `managedFields` tell.

Every other field manager is of two kinds. A *deployer* did our job before us, or is a person's
kubectl: what it wrote outside `metadata` goes unless the template has it. The rest are the member's
controllers, whose fields stay.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from kubefed_py.api import names
from kubefed_py.fields import fieldsets
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.objects import Json, Key, dig, group_of

_LABELS, _ANNOTATIONS = (("f:metadata", f"f:{part}") for part in ("labels", "annotations"))
LABEL = (*_LABELS, f"f:{names.MANAGED_LABEL}")
MARKS = (LABEL, *((*_ANNOTATIONS, f"f:{name}") for name in names.COPY_ANNOTATIONS))
REPLICAS = ("f:spec", "f:replicas")
_HASH = (*_ANNOTATIONS, f"f:{names.HASH_ANNOTATION}")
_OUR_MANAGERS = (names.FIELD_MANAGER, names.KUBEFED_FIELD_MANAGER)
_HELM = "helm"
# The server gives this name to all that an object held before anyone's ownership was tracked.
UNKNOWN_MANAGER = "before-first-apply"


def tracking_id(obj: Json) -> str:
    """Return the annotation by which a copy names itself. Copied to another object, it is false."""
    return f"{group_of(obj)}/{obj['kind']}:{Key.of(obj)}"


def is_ours(live: Json) -> bool:
    """Whether `live` is our copy. The label alone proves nothing: controllers pass labels on."""
    is_marked = managed_label(live) == "true" and not is_source(live)
    return is_marked and (_we_own(live, LABEL) or _is_restored(live))


def is_source(live: Json) -> bool:
    """Whether `live` is labelled as a source, which we meet where the host is a member too."""
    return bool(dig(live, "metadata", "labels", names.SOURCE_LABEL) == "true")


def was_ours(live: Json) -> bool:
    """Whether we wrote the object and never orphaned it, whatever has become of its label."""
    return is_ours(live) or _we_own(live, _HASH)


def is_or_was_a_copy(live: Json) -> bool:
    """Whether we wrote the object, even if we orphaned it, and it is not going or opted out."""
    if "deletionTimestamp" in live["metadata"] or managed_label(live) == "false":
        return False
    return was_ours(live) or _has_manager(live, names.ORPHAN_MANAGER)


def managed_label(live: Json) -> Any:
    return dig(live, "metadata", "labels", names.MANAGED_LABEL)


def entries(live: Json) -> list[Json]:
    """Return the entries of `managedFields`."""
    return live["metadata"].get("managedFields") or []


def our_fields(live: Json) -> Json:
    """Return what we have written, by apply or otherwise, as one `fieldsV1`."""
    ours = [entry for entry in entries(live) if is_our_entry(entry)]
    return _fields(ours[0]) if len(ours) == 1 else fieldsets.tree(paths_of(ours))


def is_our_entry(entry: Json) -> bool:
    return entry.get("manager") == names.FIELD_MANAGER and not entry.get("subresource")


def paths_of(owners: Iterable[Json]) -> set[FieldPath]:
    """Return the fields that any of these entries owns."""
    return {path for entry in owners for path in fieldsets.leaves(_fields(entry))}


def is_ours_alone(live: Json) -> bool:
    """Whether our applies made all of it but its status, so that one more can undo any of it."""
    writers = [entry for entry in entries(live) if entry.get("subresource") != "status"]
    return len(writers) == 1 and is_our_entry(writers[0]) and writers[0]["operation"] == "Apply"


def is_in_our_hands(live: Json) -> bool:
    """Whether `managedFields` show what we wrote. After a restore or orphaning, they do not."""
    return any(map(is_our_entry, entries(live))) and not _has_manager(live, names.ORPHAN_MANAGER)


def has_unrecorded_fields(live: Json, earlier: Collection[Json]) -> bool:
    """Whether a field with no owner may be a deployer's. Otherwise the server has set it."""
    elsewhere = any(entry.get("apiVersion") != live["apiVersion"] for entry in earlier)
    return elsewhere or not entries(live) or _has_manager(live, names.ORPHAN_MANAGER)


def other_manager(live: Json, path: FieldPath) -> str | None:
    """Return the name of another field manager that owns `path`, if one does."""
    others = (entry for entry in entries(live) if not is_our_entry(entry))
    return next((e.get("manager") for e in others if dig(_fields(e), *path) is not None), None)


def is_kubectl(manager: str) -> bool:
    return manager.partition("-")[0] in ("kubectl", "kubectl.exe")


def deployers(live: Json, manifest: Json) -> list[Json]:
    """Return the entries of deployers. Until we take over, what they wrote gives them away."""
    others = [e for e in entries(live) if not (e.get("subresource") or is_our_entry(e))]
    found = [entry for entry in others if _is_known_deployer(entry, manifest)]
    has_taken_over = is_in_our_hands(live) and _annotation(live, names.TRACKING_ANNOTATION)
    if not has_taken_over and len(found) < len(others):
        found += _likely_deployers(live, manifest, others)
    return [entry for entry in others if entry in found]


def makers(live: Json, manifest: Json) -> list[str]:
    """Return the names of the deployers, less any that wrote nothing that the manifest has."""
    found = deployers(live, manifest)
    return sorted({e["manager"] for e in [e for e in found if _share(e, manifest)] or found})


def is_in_our_version(live: Json) -> bool:
    """Whether we wrote in the version that `live` is read in, so that our paths apply to it."""
    ours = filter(is_our_entry, entries(live))
    return all(entry.get("apiVersion") == live["apiVersion"] for entry in ours)


def deployed_fields(entry: Json) -> Json:
    """Return the part of a deployer's entry that a template replaces."""
    fields = {k: v for k, v in _fields(entry).items() if k not in ("f:metadata", "f:status")}
    if entry.get("manager") == names.KUBEFED_FIELD_MANAGER:  # its labels came from our templates
        metadata = _fields(entry).get("f:metadata") or {}
        fields["f:metadata"] = {k: v for k, v in metadata.items() if k in _LABELS + _ANNOTATIONS}
    return fields


def reassigned(
    live: Json, ours: Iterable[FieldPath], losers: Collection[Json], lost: Collection[FieldPath]
) -> list[Json]:
    """Return `managedFields` in which we own just `ours`, and `losers` give up `lost`."""
    owners: dict[tuple[str, str, str], set[FieldPath]] = defaultdict(set)
    owners[names.FIELD_MANAGER, "Apply", ""].update(ours)
    times = {}
    for entry in entries(live):
        if not is_our_entry(entry) and entry.get("manager") != names.ORPHAN_MANAGER:
            owner = entry.get("manager", ""), entry["operation"], entry.get("subresource", "")
            owners[owner] |= paths_of([entry]).difference(lost if entry in losers else ())
            times[owner] = entry.get("time")
    # The server converts the object to each entry's version, and fails if that lacks a field.
    return [
        _entry(live, *owner[:2], paths) | {"subresource": owner[2], "time": times.get(owner)}
        for owner, paths in owners.items()
        if paths
    ]


def holds_fields(live: Json) -> bool:
    """Whether `live` is a copy in which another's apply could conflict with us."""
    ours = paths_of(filter(_is_ours_or_kubefeds, entries(live)))
    return is_ours(live) and bool(ours.difference(MARKS))


def orphaned(live: Json) -> list[Json]:
    """Return `managedFields` for an orphan: we own only our marks, and conflict with no apply."""
    ours = paths_of(filter(_is_ours_or_kubefeds, entries(live)))
    rest = [entry for entry in entries(live) if not _is_ours_or_kubefeds(entry)]
    if marks := ours.intersection(MARKS):
        rest.append(_entry(live, names.FIELD_MANAGER, "Apply", marks))
    if _annotation(live, "meta.helm.sh/release-name"):
        # Helm removes a field that its chart lacks only if it owns it.
        helms = [e for e in rest if (e.get("manager"), e["operation"]) == (_HELM, "Apply")]
        heir = _entry(live, _HELM, "Apply", (ours - marks) | paths_of(helms))
        rest = [*(entry for entry in rest if entry not in helms), heir]
    # With no entry left, the next apply would conflict with `before-first-apply`. This one owns a
    # field that does not exist.
    if not _has_manager(live, names.ORPHAN_MANAGER):
        rest.append(_entry(live, names.ORPHAN_MANAGER, "Update", [(f"f:{names.ORPHAN_MANAGER}",)]))
    return rest


def _entry(live: Json, manager: str, operation: str, paths: Iterable[FieldPath]) -> Json:
    return {
        "manager": manager,
        "operation": operation,
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fieldsets.tree(paths),
    }


def _fields(entry: Json) -> Json:
    fields: Json = entry.get("fieldsV1") or {}
    # Whoever applies a Secret's `stringData` owns that, though the server stores it in `data`.
    if (plain := fields.get("f:stringData")) and entry.get("apiVersion") == "v1":
        rest = {step: below for step, below in fields.items() if step != "f:stringData"}
        return rest | {"f:data": {**(fields.get("f:data") or {}), **plain}}
    return fields


def _annotation(live: Json, name: str) -> Any:
    return dig(live, "metadata", "annotations", name)


def _has_manager(live: Json, manager: str) -> bool:
    return any(entry.get("manager") == manager for entry in entries(live))


def _is_ours_or_kubefeds(entry: Json) -> bool:
    is_kubefeds = entry.get("manager") == names.KUBEFED_FIELD_MANAGER
    return is_our_entry(entry) or (is_kubefeds and dig(_fields(entry), *LABEL) is not None)


def _we_own(live: Json, path: FieldPath) -> bool:
    return any(
        entry.get("manager") in _OUR_MANAGERS
        and dig(entry, "fieldsV1", *path) is not None
        and not _written_as_other_type(entry, live)
        for entry in entries(live)
    )


def _written_as_other_type(entry: Json, live: Json) -> bool:
    """Whether an Event, which shows in two API groups, was written through the other one."""
    if live.get("kind") != "Event":
        return False
    groups = {str(each.get("apiVersion")).rpartition("/")[0] for each in (entry, live)}
    return groups == {"", "events.k8s.io"}


def _is_restored(live: Json) -> bool:
    """Whether a labelled object is a copy that has lost the record of who wrote it."""
    if claimed := _annotation(live, names.TRACKING_ANNOTATION):
        return bool(claimed == tracking_id(live))
    # A copy that an earlier release wrote gains that annotation only with its next write.
    if live["metadata"].get("ownerReferences") or live.get("kind") == "Event":
        return False
    labeller = other_manager(live, LABEL) or UNKNOWN_MANAGER
    is_hashed = bool(_annotation(live, names.HASH_ANNOTATION))
    return is_hashed and (labeller == UNKNOWN_MANAGER or is_kubectl(labeller))


def _is_known_deployer(entry: Json, manifest: Json) -> bool:
    manager = entry.get("manager", "")
    if manager == names.KUBEFED_FIELD_MANAGER:  # some operator's binary may have that name too
        return _is_ours_or_kubefeds(entry) or _share(entry, manifest) > 0
    return manager in (UNKNOWN_MANAGER, _HELM) or is_kubectl(manager)


def _likely_deployers(live: Json, manifest: Json, candidates: list[Json]) -> list[Json]:
    """Return the entry that wrote most of the template, and any that applies over half as much.

    A controller may own a field or two of the template's, as an image updater does.
    """
    ours = [entry for entry in entries(live) if is_our_entry(entry)]
    most = max(_share(entry, manifest) for entry in (*ours, *candidates))
    if is_in_our_hands(live):  # an earlier release adopted it, and who has written since is at work
        written = max(entry.get("time") or "" for entry in ours)
        candidates = [entry for entry in candidates if (entry.get("time") or "") <= written]
    elif not (most or _has_manager(live, _HELM) or _has_manager(live, names.ORPHAN_MANAGER)):
        # The template is all new, so it replaces whoever came first.
        return [min(candidates, key=lambda entry: _seniority(entry, manifest))]

    def rank(entry: Json) -> tuple[object, ...]:
        is_unknown = not _is_known_deployer(entry, manifest)
        return -_share(entry, manifest), is_unknown, _seniority(entry, manifest)

    ranked = sorted((e for e in candidates if _share(e, manifest) > most / 2), key=rank)
    return [*ranked[:1], *(entry for entry in ranked[1:] if entry["operation"] == "Apply")]


def _share(entry: Json, manifest: Json) -> int:
    """Return how many of an entry's fields the manifest has a value for."""
    fields = _fields(entry)
    return sum(
        value not in (None, "", {}, []) and not (dig(fields, *path) or _says_nothing(path))
        for path, value in fieldsets.values(fields, manifest)
    )


def _says_nothing(path: FieldPath) -> bool:
    """Whether any writer may come to own this field, as with an item's key or a Secret's type."""
    is_key = len(path) > 1 and path[-1][2:] in fieldsets.keys(path[-2])
    return is_key or path in (REPLICAS, ("f:type",))


def _seniority(entry: Json, manifest: Json) -> tuple[str, int]:
    """Return a key that sorts entries by who wrote first.

    Times are in seconds. Within one, the first is whoever wrote where the manifest does.
    """
    common = {f"f:{name}" for name in manifest} & deployed_fields(entry).keys()
    made = [top for top in common if "." in _fields(entry)[top]]
    return entry.get("time") or "~", -len(common) - len(made)
