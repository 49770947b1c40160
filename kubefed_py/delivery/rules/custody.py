"""What to do with one federated object on the host, given what is there."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

import orjson

from kubefed_py.api import names
from kubefed_py.delivery.models import (
    EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    INHERITED_ANNOTATION,
    KEYS_ANNOTATION,
    NAME_LABEL,
    NAMESPACE_LABEL,
)
from kubefed_py.delivery.rules.markers import is_marked
from kubefed_py.objects import Json, Key, dig
from kubefed_py.rules.snapshot import read_choice

NOWHERE: Json = {"clusters": []}
_FIELDS = ("labels", "annotations")
_FROZEN = ("template", "overrides")
_ALWAYS_OURS = (
    NAME_LABEL,
    NAMESPACE_LABEL,
    KEYS_ANNOTATION,
    EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
)


class Removal(Enum):
    """The next step for an object that has left the build."""

    EMPTY = auto()
    WAIT = auto()
    DELETE = auto()


def owner_of(live: Json) -> Key | None:
    namespace, name = (dig(live, "metadata", "labels", k) for k in (NAMESPACE_LABEL, NAME_LABEL))
    return Key(namespace, name) if namespace and name else None


def is_left_alone(built: Json, live: Json | None) -> bool:
    """A marker keeps a build from what is not its own, unless a build has let go of that."""
    is_ours = live and (owner_of(live) == owner_of(built) or _is_let_go(live))
    return _is_frozen(built, live) and not is_ours


def would_move(built: Json, live: Json) -> bool:
    """Whether taking the object over would replace a placement that someone has chosen."""
    live = restored(live)
    return bool(dig(live, "spec", "placement")) and read_choice(live) != read_choice(built)


def updated(built: Json, live: Json | None) -> Json:
    """What the host should hold: the built spec, with the labels and annotations of others."""
    live = live and inheriting(live, disposable=False)
    result, spec = _without_written(live) if live else built, built["spec"]
    if live and _is_frozen(built, live):
        spec = {field: value for field, value in spec.items() if field not in _FROZEN}
        spec |= {field: value for field, value in _spec(live).items() if field in _FROZEN}
    metadata = {f: {**_map(result, f), **_map(built, f)} for f in _FIELDS}
    # No build takes `sensitive` back: a copy or an older revision may still hold the value.
    unlisted = {*_ALWAYS_OURS, names.SENSITIVE_ANNOTATION}
    if keys := {key for f in _FIELDS for key in _map(built, f)} - unlisted:
        metadata["annotations"][KEYS_ANNOTATION] = " ".join(sorted(keys))
    return {**_with(result, metadata), "spec": spec}


def is_disposable(obj: Json) -> bool:
    return _annotation(obj, names.DISPOSABLE_ANNOTATION) == "true"


def inheriting(obj: Json, *, disposable: bool) -> Json:
    """Return `obj` as disposable if its owner is, and otherwise as its build or a person had it."""
    name = names.DISPOSABLE_ANNOTATION
    if disposable and not is_disposable(obj):
        before = orjson.dumps(_annotation(obj, name)).decode()
        return _annotated(obj, {name: "true", INHERITED_ANNOTATION: before})
    if disposable or not (noted := _annotation(obj, INHERITED_ANNOTATION)):
        return obj
    own = None
    with suppress(orjson.JSONDecodeError):
        own = orjson.loads(noted)
    return _annotated(obj, {name: own if isinstance(own, str) else "", INHERITED_ANNOTATION: ""})


def disowned(live: Json, is_proven: Callable[[Json], bool]) -> Json:
    """Outside its rollout a spec goes to all members at once, so an unproven one is suspended."""
    live = inheriting(restored(live), disposable=False)
    result = _annotated(_without(live, []), {FORMER_OWNER_ANNOTATION: str(owner_of(live))})
    if _annotation(live, names.RELEASED_BY_ANNOTATION) and not is_proven(_spec(live)):
        result["spec"] = {**_spec(live), "suspend": True}
    return result


def emptied(live: Json) -> Json:
    record, placement = (
        _annotation(live, names.RELEASED_BY_ANNOTATION),
        _spec(live).get("placement"),
    )
    if placement == NOWHERE and not record:
        return live
    before = orjson.dumps({"placement": placement, "releasedBy": record}).decode()
    notes = {EMPTIED_ANNOTATION: before, names.RELEASED_BY_ANNOTATION: ""}
    return {**_annotated(live, notes), "spec": {**_spec(live), "placement": NOWHERE}}


def restored(live: Json) -> Json:
    """Undoes `emptied`, but no edit that was made since."""
    before = None
    with suppress(orjson.JSONDecodeError):
        before = orjson.loads(_annotation(live, EMPTIED_ANNOTATION))
    if not isinstance(before, dict):
        return live
    spec = _spec(live)
    if spec.get("placement") == NOWHERE:
        del spec["placement"]
        spec |= {"placement": before["placement"]} if before.get("placement") is not None else {}
    notes = {EMPTIED_ANNOTATION: "", names.RELEASED_BY_ANNOTATION: before.get("releasedBy")}
    return {**_annotated(live, notes), "spec": spec}


def is_emptied(live: Json) -> bool:
    return bool(_annotation(live, EMPTIED_ANNOTATION))


def is_spared(live: Json) -> bool:
    return (
        is_marked(live, "prune", "disabled")
        or is_marked(live, "reconcile", "disabled")
        or _annotation(live, names.ORPHAN_ANNOTATION) == "true"
    )


def next_removal(live: Json) -> Removal:
    """The copies go before their object does, so that a held prune can still be called off."""
    if emptied(live) != live:
        return Removal.EMPTY
    status = live.get("status") or {}
    seen = status.get("observedGeneration") == live["metadata"]["generation"]
    # While a placement cannot be worked out, only the annotation knows of the copies.
    holders = status.get("clusters") or _annotation(live, names.MEMBERS_ANNOTATION)
    return Removal.DELETE if seen and not holders else Removal.WAIT


def _is_frozen(built: Json, live: Json | None) -> bool:
    # A marker that an earlier build wrote goes when the build drops it.
    return (live is not None and is_marked(built, "ssa", "IfNotPresent")) or any(
        is_marked(each, "reconcile", "disabled") or is_marked(each, "ssa", "Ignore")
        for each in (built, live and _without_written(live))
    )


def _is_let_go(live: Json) -> bool:
    return owner_of(live) is None and bool(_annotation(live, FORMER_OWNER_ANNOTATION))


def _spec(obj: Json) -> Json:
    return dict(obj.get("spec") or {})


def _map(obj: Json | None, field: str) -> Json:
    return dict(dig(obj, "metadata", field) or {})


def _annotation(obj: Json | None, key: str) -> str:
    return str(dig(obj, "metadata", "annotations", key) or "")


def _annotated(obj: Json, notes: Json) -> Json:
    """An empty note is removed."""
    merged = {**_map(obj, "annotations"), **notes}
    return _with(obj, {"annotations": {k: v for k, v in merged.items() if v or k not in notes}})


def _without_written(live: Json) -> Json:
    return _without(live, _annotation(live, KEYS_ANNOTATION).split())


def _without(live: Json, written: list[str]) -> Json:
    ours = {*_ALWAYS_OURS, *written}
    return _with(
        live, {f: {k: v for k, v in _map(live, f).items() if k not in ours} for f in _FIELDS}
    )


def _with(obj: Json, maps: dict[str, Json]) -> Json:
    """As the server stores them: an empty map is absent."""
    metadata = {k: v for k, v in {**obj["metadata"], **maps}.items() if v or k not in maps}
    return {**obj, "metadata": metadata}
