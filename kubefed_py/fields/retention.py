"""The fields of an existing copy that are the member's to set, whatever the template says."""

from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import Steps
from kubefed_py.fields import fieldsets, ownership, unknown_fields
from kubefed_py.objects import Json, dig, maps_in
from kubefed_py.plan import kinds, pointers
from kubefed_py.plan.pointers import Pointer
from kubefed_py.plan.render import Copy

_RESTART = ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt")


class Retained(NamedTuple):
    """A copy's manifest, fitted to the object that the member has."""

    ours: Json
    """Without the member's fields."""
    whole: Json
    """With the member's values in them."""
    fields: tuple[Pointer, ...]
    """Which those are."""


def retain(copy: Copy, live: Json, left_out: tuple[Steps, ...] = ()) -> Retained:
    """Fit a copy's manifest to `live`. `left_out` are the fields that the member does not know."""
    ours = copy.manifest()
    unknown_fields.leave_out(ours, left_out)
    if kinds.shares_pull_secrets(copy.revision.target):
        _keep_added_pull_secrets(ours, live)
    fields = (*copy.revision.ignored, *_members_own(copy, ours, live), *_filled_in(ours, live))
    if not fields:
        return Retained(ours, ours, ())
    whole = deepcopy(ours)
    pointers.carry(live, whole, *fields)
    pointers.remove(ours, *fields)
    return Retained(ours, whole, fields)


def with_ignored(copy: Copy, live: Json, manifest: Json) -> Json:
    """Return `manifest` with the member's values in the fields that `spec.ignoreFields` names."""
    if not copy.revision.ignored:
        return manifest
    filled = deepcopy(manifest)
    pointers.carry(live, filled, *copy.revision.ignored)
    return filled


def without(live: Json, fields: tuple[Pointer, ...]) -> Json:
    """Return `live` without `fields`, as it compares with `Retained.ours`."""
    if not fields:
        return live
    rest = deepcopy(live)
    pointers.remove(rest, *fields)
    return rest


def keeps_count(copy: Copy, live: Json) -> bool:
    """Whether `spec.replicas` stays as it is in `live`."""
    return kinds.REPLICAS in _members_own(copy, copy.manifest(), live)


def yields_to_autoscaler(copy: Copy, live: Json) -> bool:
    """Whether an autoscaler's count would stay. Zero switches one off, unless it chose that."""
    if copy.pins_replicas or dig(copy.manifest(), *kinds.REPLICAS) == 0:
        return False
    scaler = ownership.other_manager(live, ownership.REPLICAS)
    return dig(live, *kinds.REPLICAS) != 0 or not (scaler is None or ownership.is_kubectl(scaler))


def _members_own(copy: Copy, manifest: Json, live: Json) -> Iterator[Pointer]:
    """Yield the fields that stay as `live` has them: counts, allocations and injected values."""
    target = copy.revision.target
    if dig(live, *kinds.REPLICAS) is not None and (
        copy.retains_replicas or (dig(manifest, *kinds.REPLICAS) is None and kinds.is_scaled(live))
    ):
        yield kinds.REPLICAS
    if dig(live, *_RESTART) and not dig(manifest, *_RESTART):
        yield _RESTART
    yield from kinds.admitted_fields(target, manifest, live)
    for pointer in kinds.allocated_fields(target):
        if dig(live, *pointer) and not dig(manifest, *pointer):
            yield pointer
    # A restore makes one manager the owner of all, so these are kept whoever seems to own them.
    for pointer in kinds.injected_fields(target, manifest):
        if pointers.get(live, pointer) and kinds.is_placeholder(pointers.get(manifest, pointer)):
            owned = fieldsets.leaves(ownership.our_fields(live))
            if pointer not in map(fieldsets.pointer_to, owned):
                yield pointer


def _filled_in(manifest: Json, live: Json) -> Iterator[Pointer]:
    """Yield the template's placeholders for which one of the member's controllers has a value."""
    for entry in ownership.entries(live):
        if ownership.is_our_entry(entry) or entry.get("subresource"):
            continue
        blanks = (
            fieldsets.pointer_to(path)
            for path, value in fieldsets.values(entry.get("fieldsV1") or {}, manifest)
            if value is not None and kinds.is_placeholder(value)
        )
        filled = [p for p in blanks if pointers.get(live, p) and not kinds.may_be_empty(live, p)]
        if filled and entry not in ownership.deployers(live, manifest):
            yield from filled


def _keep_added_pull_secrets(manifest: Json, live: Json) -> None:
    """Add to `manifest` the `imagePullSecrets` that the member's controllers have added.

    The server owns this list as one field, so an annotation says which items are ours.
    """
    wanted = manifest.get(kinds.PULL_SECRETS) or []
    present = maps_in(live.get(kinds.PULL_SECRETS))
    listed = dig(live, "metadata", "annotations", names.PULL_SECRETS_ANNOTATION)
    field = f"f:{kinds.PULL_SECRETS}"
    is_ours = field in ownership.our_fields(live)
    is_deployers = any(
        field in ownership.deployed_fields(e) for e in ownership.deployers(live, manifest)
    )
    if (is_deployers and not is_ours) or (listed is None and (is_ours or not wanted)):
        return
    if not isinstance(wanted, list):  # the member will say so
        return
    earlier = (listed or "").split(",")
    kept = [each for each in present if each in wanted or each.get("name") not in earlier]
    if any(each not in wanted for each in kept):
        manifest[kinds.PULL_SECRETS] = [*kept, *(each for each in wanted if each not in kept)]
