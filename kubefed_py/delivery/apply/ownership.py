"""Who owns a federated object on the host, and how it is updated, pruned or let go."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import orjson

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import Code, Reason
from kubefed_py.api.conditions import find_condition
from kubefed_py.api.federated import PROPAGATION
from kubefed_py.api.holds import counts_text, read_counts
from kubefed_py.api.target_names import real_name
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.models import (
    ADOPTED_ANNOTATION,
    DELIVERIES,
    FORMER_OWNER_ANNOTATION,
    INHERITED_ANNOTATION,
    KEYS_ANNOTATION,
    KIND_LABEL,
    KUSTOMIZATIONS,
    NAME_LABEL,
    NAMESPACE_LABEL,
    NEXT_OWNER_ANNOTATION,
    DeliveryKey,
    has_flux_option,
)
from kubefed_py.federate import hooks
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.data import is_definition
from kubefed_py.plan.federated import member_list, read_placement
from kubefed_py.plan.revisions import REVISED

NOWHERE: Json = {"clusters": []}
_FIELDS = ("labels", "annotations")
_FROZEN = ("template", "templateFrom", "overrides", "renderedFor")
_OWNER_LABELS = (NAME_LABEL, NAMESPACE_LABEL, KIND_LABEL)
_ALWAYS_OURS = (
    *_OWNER_LABELS,
    KEYS_ANNOTATION,
    names.EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    NEXT_OWNER_ANNOTATION,
    names.CHOSEN_BY_ANNOTATION,
    names.PRUNED_AMONG_ANNOTATION,
    names.PRUNED_FROM_ANNOTATION,
    names.PRUNED_WHERE_ABSENT_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
)
_LASTING = (names.SENSITIVE_ANNOTATION, names.RUNS_ANNOTATION)
# Among the written keys, it says that the build has set that field. No label has such a name.
_SUSPEND = "/spec/suspend"
# With these, a member has been sent the spec, or is not to get it. Any other code may hide a wait.
_PAST_ITS_HOOKS = (
    None,
    Code.CREATION_FAILED,
    Code.CREATION_TIMED_OUT,
    Code.UPDATE_FAILED,
    Code.UPDATE_TIMED_OUT,
    Code.FIELD_CONFLICT,
    Code.ALREADY_EXISTS,
    Code.MANAGED_LABEL_FALSE,
    Code.WAITING_FOR_RENDER,
    Code.WAITING_FOR_REMOVAL,
    Code.REMOVAL_HELD,
    Code.DELETION_FAILED,
    Code.DELETION_TIMED_OUT,
)


def owner_of(live: Json) -> DeliveryKey | None:
    """Return the delivery that the object's labels name."""
    namespace, name = (dig(live, "metadata", "labels", k) for k in (NAMESPACE_LABEL, NAME_LABEL))
    kind = dig(live, "metadata", "labels", KIND_LABEL) or KUSTOMIZATIONS.kind
    is_named = namespace and name and kind in DELIVERIES
    return DeliveryKey(kind, Key(namespace, name)) if is_named else None


def next_owner_of(live: Json) -> DeliveryKey | None:
    """Return the delivery for which the object was let go, until a run takes it over."""
    stored = _annotation(live, NEXT_OWNER_ANNOTATION)
    return DeliveryKey.parse(stored) if stored else None


def is_left_alone(built: Json, live: Json | None) -> bool:
    """Whether a Flux option keeps the build off an object that is neither its own nor let go."""
    is_ours = live and (owner_of(live) == owner_of(built) or _is_let_go(live))
    return _is_frozen(built, live) and not is_ours


def conflict(built: Json, live: Json | None, *, has_owner: bool) -> str | None:
    """Return why a build may not take the object over, with the cure, or None if it may.

    `has_owner` says whether the delivery that the labels of `live` name exists.
    """
    if live is None or is_terminating(live) or is_left_alone(built, live):
        return None
    if owner_of(live) == owner_of(built):
        return None
    if has_owner:
        return f"belongs to {owner_of(live)}; take it out of one of the builds"
    if real_name(live) != real_name(built):
        return f"exists, with copies named {real_name(live)!r}; delete it first"
    if would_move(built, live):
        labels = " ".join(
            f"{k}={v}" for k, v in _map(built, "labels").items() if k in _OWNER_LABELS
        )
        cure = f"take it out of the build, or label it `{labels}` to have that replaced"
        return f"exists with another placement; {cure}"
    return None


def was_labelled_by_a_run(live: Json) -> bool:
    """Whether the controller has set both of the owner's labels, and nobody has changed them."""
    labels = {f"f:{NAME_LABEL}", f"f:{NAMESPACE_LABEL}"}
    return any(
        labels.issubset(dig(entry, "fieldsV1", "f:metadata", "f:labels") or ())
        for entry in dig(live, "metadata", "managedFields") or []
        if entry.get("manager") == names.FIELD_MANAGER
    )


def would_move(built: Json, live: Json) -> bool:
    """Whether taking the object over would replace a placement that someone has chosen."""
    # Without their metadata, so that no stored choice of members counts.
    before, after = ({"spec": _spec(each)} for each in (restored(live), built))
    return bool(before["spec"].get("placement")) and read_placement(before) != read_placement(after)


def shares_choice(obj: Json) -> bool:
    """Whether the object's owner chooses its members."""
    return _annotation(obj, names.CHOSEN_BY_ANNOTATION) == str(owner_of(obj))


def with_choice(obj: Json, choice: Choice | None) -> Json:
    """Return the object with its delivery's choice of members, if it shares that."""
    if choice is None or not shares_choice(obj):
        return obj
    shared = replace(choice, unchecked=frozenset())  # only the delivery searches
    return _annotated(obj, {names.CHOICE_ANNOTATION: shared.write()})


def updated(built: Json, live: Json | None) -> Json:
    """Return what the host should hold: the built spec, with others' metadata and suspension."""
    live = live and inheriting(live, disposable=False)
    result = _without_written(live) if live else built
    spec = built["spec"]
    if live and _is_frozen(built, live):
        spec = {field: value for field, value in spec.items() if field not in _FROZEN}
        spec |= {field: value for field, value in _spec(live).items() if field in _FROZEN}
        note = names.DECRYPTED_ANNOTATION  # it describes the values, which stay too
        built = _annotated(built, {note: _annotation(live, note)})
    metadata = {f: {**_map(result, f), **_map(built, f)} for f in _FIELDS}
    # No build takes `sensitive` back: a copy or an older revision may still hold the value.
    unlisted = {*_ALWAYS_OURS, *_LASTING, names.CHOICE_ANNOTATION}
    keys = {key for f in _FIELDS for key in _map(built, f)} - unlisted
    if spec.get("suspend"):
        keys.add(_SUSPEND)
    elif live and is_suspended_by_hand(live):
        spec = {**spec, "suspend": True}
    if live and is_adopted(live):
        metadata["annotations"][ADOPTED_ANNOTATION] = "true"
    if live and owner_of(live) != owner_of(built):
        metadata["annotations"][names.TAKEN_OVER_ANNOTATION] = "true"
    if keys:
        metadata["annotations"][KEYS_ANNOTATION] = " ".join(sorted(keys))
    result = {**_with(result, metadata), "spec": spec}
    pruned = live and pruned_absent_members(live) & absent_members(result)
    return pruned_where_absent(result, pruned) if pruned else result


def is_suspended_by_hand(live: Json) -> bool:
    """Whether `spec.suspend` is set, and neither by a build nor by `disowned`."""
    if not _spec(live).get("suspend") or _SUSPEND in _written_keys(live):
        return False
    return not _is_let_go(live) or any("f:suspend" in each for each in _others_fields(live))


def is_adopted(live: Json) -> bool:
    """Whether this is a FederatedNamespace that no build has made."""
    if live.get("kind") != "FederatedNamespace":
        return False
    if _annotation(live, ADOPTED_ANNOTATION) or not (owner_of(live) or _is_let_go(live)):
        return True
    # It may have been given its owner's labels by hand, or by a release that left no mark.
    # "." stays with whoever created the spec, unless that was a server-side apply.
    entries = dig(live, "metadata", "managedFields") or []
    appliers = (e for e in entries if e.get("operation") == "Apply")
    is_applied = any(dig(e, "fieldsV1", "f:spec", "f:placement") is not None for e in appliers)
    return is_applied or any("." in each for each in _others_fields(live))


def shared(
    objects: Mapping[Address, Json | None],
    others: Iterable[Address],
    types: Collection[FederatedType],
) -> set[Address]:
    """Return the Namespaces and CRDs that would take any of `others` along, or were adopted."""
    used = {(a.resource, namespace) for a in others for namespace in (a.key.namespace, "")}
    return {
        address
        for address, live in objects.items()
        if (live and is_adopted(live)) or not used.isdisjoint(contents(address, types))
    }


def contents(address: Address, types: Collection[FederatedType]) -> list[tuple[Resource, str]]:
    """Return the federated types, each with a namespace or "", whose copies go with this one's."""
    kind, name = address.type_in(types), address.key.name
    if kind and kind.is_namespace:
        return [(each.federated, name) for each in types if each.target.namespaced]
    if kind and is_definition(kind.target):
        return [(each.federated, "") for each in types if each.name == name]
    return []


def is_disposable(obj: Json) -> bool:
    return _annotation(obj, names.DISPOSABLE_ANNOTATION) == "true"


def inheriting(obj: Json, *, disposable: bool) -> Json:
    """Return `obj` as disposable if its owner is, and otherwise as its build or a person had it."""
    name = names.DISPOSABLE_ANNOTATION
    if disposable and not is_disposable(obj):
        before = orjson.dumps(_annotation(obj, name)).decode()
        return _annotated(obj, {name: "true", INHERITED_ANNOTATION: before})
    if disposable or not (stored := _annotation(obj, INHERITED_ANNOTATION)):
        return obj
    own = None
    with suppress(orjson.JSONDecodeError):
        own = orjson.loads(stored)
    return _annotated(obj, {name: own if isinstance(own, str) else "", INHERITED_ANNOTATION: ""})


def disowned(
    live: Json, is_proven: Callable[[Json], bool], next_owner: DeliveryKey | None = None
) -> Json:
    """Return the object without its owner, and marked for any `next_owner` that builds it.

    Outside its rollout and its chart's order, a spec goes to all members at once. So it is
    suspended if it is unproven, or may still wait for a hook.
    """
    is_waiting = awaits_hooks(live)
    live = inheriting(restored(live), disposable=False)
    owners = {FORMER_OWNER_ANNOTATION: owner_of(live), NEXT_OWNER_ANNOTATION: next_owner}
    annotations = {name: owner.stored if owner else "" for name, owner in owners.items()}
    if _annotation(live, names.CHOSEN_BY_ANNOTATION):
        # Choosing for itself, it would part from the others at the next drain.
        annotations[names.CHOSEN_BY_ANNOTATION] = names.CHOSEN_BY_NOBODY
    result = _annotated(_without(unordered(live), []), annotations)
    is_unproven = _annotation(live, names.RELEASED_BY_ANNOTATION) and not is_proven(_spec(live))
    if is_waiting or is_unproven:
        result["spec"] = {**_spec(result), "suspend": True}
    return result


def awaits_hooks(live: Json) -> bool:
    """Whether a chart's order may be all that keeps this spec from some member."""
    if not (_spec(live).get("batch") and _spec(live).get("dependsOn")):
        return False
    # Pruning hides the wait from status, so `_settled` has dropped any order that was met.
    if is_being_pruned(live):
        return True
    propagation = find_condition(live.get("status") or {}, PROPAGATION)
    is_current = propagation.get("observedGeneration", 0) == live["metadata"].get("generation")
    if not is_current or propagation.get("reason") not in (None, Reason.CHECK_CLUSTERS):
        return True
    absent = absent_members(live)
    entries = (each for each in live["status"].get("clusters") or [] if each["name"] not in absent)
    return any(each.get("status") not in _PAST_ITS_HOOKS for each in entries)


def _settled(live: Json) -> Json:
    """Return an object that is about to be pruned, without an order that it has met.

    A hook's run keeps it, so that calling the prune off cannot start that again.
    """
    return live if is_hook_run(live) or awaits_hooks(live) else unordered(live)


def is_hook_run(live: Json) -> bool:
    """Whether the object delivers a Job or a Pod that is one of a chart's hooks."""
    is_hook = _spec(live).get("batch") and hooks.listed(_spec(live).get("template") or {})
    return bool(is_hook) and live.get("kind") in ("FederatedJob", "FederatedPod")


def unordered(obj: Json) -> Json:
    """Return an object that is in no build any more, without its wait for that build's hooks."""
    if not _spec(obj).get("batch"):
        return obj
    return {**obj, "spec": {k: v for k, v in _spec(obj).items() if k not in ("batch", "dependsOn")}}


def pruned_from(live: Json, members: Collection[str]) -> Json:
    """Return the object marked as being pruned, with these members too to lose their copies."""
    listed = ",".join(sorted({*pruned_members(live), *members}))
    annotations = {**_map(live, "annotations"), names.PRUNED_FROM_ANNOTATION: listed}
    return _with(_settled(live), {"annotations": annotations})


def pruned_among(live: Json, copies: Mapping[str, int]) -> Json:
    """Return the object as part of a prune that takes so many copies from these members too."""
    earlier = read_counts(_annotation(live, names.PRUNED_AMONG_ANNOTATION) or "")
    return _annotated(live, {names.PRUNED_AMONG_ANNOTATION: counts_text({**earlier, **copies})})


def pruned_members(live: Json) -> frozenset[str]:
    """Return the members from which the object is being pruned already."""
    if is_emptied(live):
        return members_with_copies(live)
    return member_list(_annotation(live, names.PRUNED_FROM_ANNOTATION))


def members_with_copies(live: Json) -> frozenset[str]:
    """Return the members that may have a copy."""
    if (listed := dig(live, "metadata", "annotations", names.MEMBERS_ANNOTATION)) is not None:
        return member_list(listed)
    return frozenset(entry["name"] for entry in dig(live, "status", "clusters") or [])


def absent_members(obj: Json) -> frozenset[str]:
    """Return the members for which a chart does not make the object."""
    listed = dig(obj, "spec", "renderedFor", "absent")
    return frozenset(map(str, listed) if isinstance(listed, list) else ())


def absent_with_copies(live: Json) -> frozenset[str]:
    """Return the absent members that may have a copy which is neither pruned yet nor given up."""
    if _annotation(live, names.ORPHAN_ANNOTATION) == "true" or not (absent := absent_members(live)):
        return frozenset()
    # Only status tells of a copy that this host has no record of placing.
    reported = (entry["name"] for entry in dig(live, "status", "clusters") or [])
    kept = member_list(_annotation(live, names.KEPT_COPIES_ANNOTATION))
    return absent.intersection(members_with_copies(live).union(reported)) - kept


def pruned_where_absent(live: Json, members: Collection[str]) -> Json:
    """Return the object with just these absent members to lose their copies."""
    return _annotated(live, {names.PRUNED_WHERE_ABSENT_ANNOTATION: ",".join(sorted(members))})


def pruned_absent_members(live: Json) -> frozenset[str]:
    """Return the absent members from which the object is being pruned already."""
    return member_list(_annotation(live, names.PRUNED_WHERE_ABSENT_ANNOTATION))


def kept_in(live: Json, members: Collection[str]) -> Json:
    """Return the object with these members too to keep their copies, unmanaged."""
    if not members:
        return live
    kept = member_list(_annotation(live, names.KEPT_COPIES_ANNOTATION)).union(members)
    return _annotated(live, {names.KEPT_COPIES_ANNOTATION: ",".join(sorted(kept))})


def released_by(live: Json, rollout: str) -> Json:
    """Return the object as one that follows this FleetRollout."""
    return _annotated(live, {names.RELEASED_BY_ANNOTATION: rollout})


def without_content(live: Json) -> Json:
    """Return the object as its build had it, less what a rollout keeps as its revision."""
    live = inheriting(restored(unordered(live)), disposable=False)
    # With its runs, a Job that an undo brings back is not run again.
    ours = {*_written_keys(live), *_LASTING, names.CHOSEN_BY_ANNOTATION}
    left_out = (*REVISED, *(["suspend"] if is_suspended_by_hand(live) else []))
    return {
        "metadata": {f: {k: v for k, v in _map(live, f).items() if k in ours} for f in _FIELDS},
        "spec": {field: value for field, value in _spec(live).items() if field not in left_out},
    }


def emptied(live: Json) -> Json:
    """Return the object placed nowhere and outside its rollout, with a note for `restored`."""
    rollout = _annotation(live, names.RELEASED_BY_ANNOTATION)
    placement = _spec(live).get("placement")
    if placement == NOWHERE and not rollout:
        return live
    before = orjson.dumps({"placement": placement, "releasedBy": rollout}).decode()
    annotations = {names.EMPTIED_ANNOTATION: before, names.RELEASED_BY_ANNOTATION: ""}
    spec = {**_spec(_settled(live)), "placement": NOWHERE}
    return {**_annotated(live, annotations), "spec": spec}


def restored(live: Json) -> Json:
    """Return the object as before any pruning, but with any later edit."""
    marks = dict.fromkeys((names.PRUNED_FROM_ANNOTATION, names.PRUNED_AMONG_ANNOTATION), "")
    live = _annotated(pruned_where_absent(live, ()), marks)
    before = None
    with suppress(orjson.JSONDecodeError):
        before = orjson.loads(_annotation(live, names.EMPTIED_ANNOTATION))
    if not isinstance(before, dict):
        return live
    spec = _spec(live)
    if spec.get("placement") == NOWHERE:
        del spec["placement"]
        if before.get("placement") is not None:
            spec["placement"] = before["placement"]
    annotations = {
        names.EMPTIED_ANNOTATION: "",
        names.RELEASED_BY_ANNOTATION: before.get("releasedBy"),
    }
    return {**_annotated(live, annotations), "spec": spec}


def is_emptied(live: Json) -> bool:
    return bool(_annotation(live, names.EMPTIED_ANNOTATION))


def is_being_pruned(live: Json) -> bool:
    return is_emptied(live) or names.PRUNED_FROM_ANNOTATION in _map(live, "annotations")


def is_terminating(obj: Json | None) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def is_spared(live: Json) -> bool:
    """Whether the object's own labels or annotations forbid pruning it."""
    return (
        has_flux_option(live, "prune", "disabled")
        or has_flux_option(live, "reconcile", "disabled")
        or _annotation(live, names.ORPHAN_ANNOTATION) == "true"
    )


def can_be_deleted(live: Json) -> bool:
    """Whether the object is emptied and has no copy left. Until then a prune can be called off."""
    if emptied(live) != live:
        return False
    status = live.get("status") or {}
    seen = status.get("observedGeneration") == live["metadata"]["generation"]
    # While a placement cannot be worked out, only the annotation knows of the copies.
    has_copies = status.get("clusters") or members_with_copies(live)
    return seen and not has_copies


def _is_frozen(built: Json, live: Json | None) -> bool:
    """Whether a Flux option says to keep the stored template and overrides."""
    # A Flux option that an earlier build wrote goes when the build drops it.
    return (live is not None and has_flux_option(built, "ssa", "IfNotPresent")) or any(
        has_flux_option(each, "reconcile", "disabled") or has_flux_option(each, "ssa", "Ignore")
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


def _annotated(obj: Json, annotations: Json) -> Json:
    """Return `obj` with these annotations. An empty value removes one."""
    merged = {**_map(obj, "annotations"), **annotations}
    return _with(
        obj, {"annotations": {k: v for k, v in merged.items() if v or k not in annotations}}
    )


def _without_written(live: Json) -> Json:
    return _without(live, _written_keys(live))


def _written_keys(live: Json) -> list[str]:
    return _annotation(live, KEYS_ANNOTATION).split()


def _others_fields(live: Json) -> list[Json]:
    """Return the fields of the spec that each other manager has."""
    entries = dig(live, "metadata", "managedFields") or []
    others = (each for each in entries if each.get("manager") != names.FIELD_MANAGER)
    return [dig(each, "fieldsV1", "f:spec") or {} for each in others]


def _without(live: Json, written: list[str]) -> Json:
    """Return `live` without our own labels and annotations, and without the `written` ones."""
    ours = {*_ALWAYS_OURS, *written}
    return _with(
        live, {f: {k: v for k, v in _map(live, f).items() if k not in ours} for f in _FIELDS}
    )


def _with(obj: Json, maps: dict[str, Json]) -> Json:
    """Return `obj` with these metadata maps. An empty one is left out, as the server does."""
    metadata = {k: v for k, v in {**obj["metadata"], **maps}.items() if v or k not in maps}
    return {**obj, "metadata": metadata}
