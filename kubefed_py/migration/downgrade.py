"""Rewriting federated objects, so that KubeFed would make exactly the copies that members hold."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.federated import PROPAGATION
from kubefed_py.api.model import FieldError, Steps
from kubefed_py.api.scheduling import ANY_MEMBER, PreferenceSpec
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.migration import kubefed
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan import interpolation, pointers
from kubefed_py.plan.federated import NO_PLACEMENT, read_placement
from kubefed_py.plan.intents import Apply, Hold
from kubefed_py.plan.overrides import Overrides
from kubefed_py.plan.patching import SET, Operation, has_keyed_step
from kubefed_py.plan.placement import Member, Placement
from kubefed_py.plan.render import SERVER_METADATA, resolve
from kubefed_py.plan.revisions import Revision
from kubefed_py.preview.snapshot import HostSnapshot, Planned
from kubefed_py.status.summary import as_kubefed_stores

Copies = Mapping[str, Json]
"""One object's live copies, by member."""

_SPEC_FIELDS = ("template", "placement", "overrides", "retainReplicas")
# Nobody would keep these current, and a second takeover would believe them.
_BOOKKEEPING = (
    *names.MEMBER_ANNOTATIONS,
    names.STEERING_ANNOTATION,
    names.PRUNED_AMONG_ANNOTATION,
    names.PRUNED_FROM_ANNOTATION,
    names.PRUNED_WHERE_ABSENT_ANNOTATION,
    names.RECORD_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
)
_STOPS_KUBEFED_TOO = (Code.ALREADY_EXISTS, Code.MANAGED_LABEL_FALSE)
_ABSENT: Any = object()


class DowngradeError(KubeFedError):
    """No spec makes KubeFed leave this object's copies as they are."""


def with_placements(
    host: HostSnapshot, copies: Mapping[tuple[FederatedType, Key], Copies]
) -> HostSnapshot:
    """Return `host` with each blank placement naming the members that hold a copy.

    KubeFed would otherwise delete those copies.
    """
    objects = {kind: dict(stored) for kind, stored in host.objects.items()}
    for (kind, key), held in copies.items():
        if held and (obj := objects[kind].get(key)):
            placement = read_placement(obj)
            is_blank = isinstance(placement, Placement) and placement.is_blank
            if is_blank or placement == NO_PLACEMENT:
                objects[kind][key] = {**obj, "spec": _placed(obj.get("spec") or {}, held)}
    return replace(host, objects=objects)


def _placed(spec: Json, members: Mapping[str, object]) -> Json:
    listed = [{"name": name} for name in sorted(members)]
    return {**spec, "placement": {**(spec.get("placement") or {}), "clusters": listed}}


def base_spec(host: HostSnapshot, planned: Planned, copies: Copies) -> Json:
    """Return the spec in KubeFed's fields, with `overrides` not yet rewritten.

    Raise DowngradeError if KubeFed would create or delete a copy under it.
    """
    obj = planned.obj
    stored = host.objects[planned.kind][obj.key]
    if obj.order.suspended:
        raise DowngradeError("spec.suspend: KubeFed would write the copies regardless; unset it")
    if isinstance(obj.revision, Condition):
        raise DowngradeError(obj.revision.message)
    if obj.source_name:
        raise DowngradeError(
            "spec.templateFrom: KubeFed would empty the copies; put the values in spec.template "
            "instead, or orphan the copies and delete the object"
        )
    for intent in planned.plan.selected.values():
        if isinstance(intent, Hold) and intent.condition:
            raise DowngradeError(intent.condition.message)
    for name in obj.revision.overrides.unknown_names(host.fleet).values():
        _refuse_to_lose(obj.revision, name, f"no member is named {name!r}")
    spec = {name: deepcopy(value) for name, value in stored["spec"].items() if name in _SPEC_FIELDS}
    # We leave these out of a copy. KubeFed would send them.
    if isinstance(metadata := dig(spec, "template", "metadata"), dict):
        for name in (*SERVER_METADATA, "ownerReferences", "generateName"):
            metadata.pop(name, None)
    if planned.kind.is_namespace and planned.plan.wanted.dropped:
        raise DowngradeError(
            "spec.renderedFor: KubeFed would create the Namespace where the chart does not; "
            "remove that field, or those members from spec.placement"
        )
    # KubeFed would give any other member a template that a chart did not render for it.
    if isinstance(obj.placement, Placement) and obj.placement.chooses:
        spec = _placed(spec | {"placement": None}, planned.plan.selected)
    elif planned.plan.replicas is not None or obj.revision.rendered_for:
        spec = _placed(spec, planned.plan.selected)
    is_scaled = (_is_scaled(planned, *each) for each in copies.items())
    if planned.plan.replicas is None and obj.revision.scales and any(is_scaled):
        spec["retainReplicas"] = True

    selected = kubefed.selected(host.fleet, read_placement({"spec": spec}))
    if planned.namespace_placement is not None:
        selected &= kubefed.selected(host.fleet, planned.namespace_placement)
    if member := min(copies.keys() - selected, default=None):
        raise DowngradeError(
            f"KubeFed would delete the copy in {member}; {_cure_for_unselected(planned, member)}"
        )
    for member in sorted(selected - copies.keys()):
        if obj.reported(member).get("status") not in _STOPS_KUBEFED_TOO:
            raise DowngradeError(
                f"KubeFed would create a copy in {member}; {why_not_current(planned, member)}"
            )
    return spec


def _is_scaled(planned: Planned, member: str, live: Json) -> bool:
    """Whether the member has chosen a count, which KubeFed would reset to the default."""
    intent = planned.plan.intent(member)
    if not isinstance(intent, Apply) or dig(intent.copy.manifest(), "spec", "replicas") is not None:
        return False
    return dig(live, "spec", "replicas") not in (None, 1)


def _cure_for_unselected(planned: Planned, member: str) -> str:
    """Return what to do about a copy in a member that is not selected."""
    namespace_placement, problem = planned.namespace_placement, planned.plan.failure
    if isinstance(namespace_placement, Condition) or (
        namespace_placement and namespace_placement.is_blank
    ):
        name = planned.obj.key.namespace
        return f"its namespace needs a FederatedNamespace {name} whose placement selects {member}"
    if problem:
        return problem.message
    return (
        f"select {member} again or, while the controller runs, settle it with "
        f"`kubefedctl removals approve {member}` or `kubefedctl removals keep {member}`"
    )


def why_not_current(planned: Planned, member: str) -> str:
    """Return why a selected member lacks the right copy, or what to do about it."""
    entry = planned.obj.reported(member)
    if planned.plan.failure:
        return planned.plan.failure.message
    if entry.get("status") == Code.WAITING_FOR_ROLLOUT:
        return "let the rollout finish, or put back the spec that runs"
    if code := entry.get("status"):
        return f"first cure {code} while the controller runs: {entry.get('message', member)}"
    return "let the controller run until the object is propagated"


def operations(planned: Planned, member: str) -> list[Operation]:
    """Return the member's overrides with plain values and indexes, then its replica count."""
    revision, plan = planned.obj.revision, planned.plan
    assert isinstance(revision, Revision)
    try:
        found = _flattened(revision, plan.fleet[member])
    except FieldError:  # it is not selected, or else the plan would hold
        found = _of_own_entry(revision, plan.fleet[member])
    found = [each._replace(op="replace") if each.op == SET else each for each in found]
    if plan.replicas is not None:
        found = [each for each in found if each.path != "/spec/replicas"]
        if member in plan.replicas:
            found.append(Operation((), "replace", "/spec/replicas", plan.replicas[member]))
    return found


def _flattened(revision: Revision, member: Member) -> list[Operation]:
    """Return the operations that KubeFed knows as they are, and the others by what they do."""
    given = list(revision.overrides.operations(member))
    is_keyed = any(has_keyed_step(each.path) for each in given)
    if not (is_keyed or any(revision.overrides.image_rules(member))):
        return given
    return [
        each._replace(**done) if has_keyed_step(each.path) else each
        for each, done in resolve(revision, member)
    ]


def _of_own_entry(revision: Revision, member: Member) -> list[Operation]:
    """Return the operations of the entry that names the member, without those that select it."""
    try:
        return _flattened(replace(revision, overrides=Overrides(revision.overrides.named)), member)
    except FieldError as error:
        _refuse_to_lose(revision, member.name, str(error))
        return []


def _refuse_to_lose(revision: Revision, member: str, why: str) -> None:
    """Raise DowngradeError if the entry that names the member says what KubeFed cannot."""
    overrides = revision.overrides
    if entry := overrides.named.get(member):
        uses_values = any(each.startswith(interpolation.VALUE) for each in entry.variables)
        if entry.images or uses_values or any(map(has_keyed_step, overrides.paths(member))):
            raise DowngradeError(
                f"spec.overrides[{entry.position}]: cannot be rewritten for KubeFed: {why}; "
                "mend or remove that entry"
            )


def without_repeats(spec: Json, given: Sequence[Operation]) -> list[Operation]:
    """Return operations that do to the template what those `given` do, and repeat no path."""
    if len(once_per_path(given)) == len(given):
        return list(given)
    template = spec.get("template") or {}
    return operations_between(template, kubefed.overridden(template, given)[0], given)


def once_per_path(given: Sequence[Operation]) -> list[Operation]:
    """Return the last operation on each path. KubeFed refuses an object that repeats one."""
    last = {each.path: index for index, each in enumerate(given)}
    return [each for index, each in enumerate(given) if last[each.path] == index]


def operations_between(base: Json, wanted: Json, given: Sequence[Operation]) -> list[Operation]:
    """Return operations that turn `base` into `wanted`, keeping those `given` that help."""
    kept = once_per_path(given)
    while True:
        reached, kept = kubefed.overridden(base, kept)
        added = [_operation(*each) for each in _changes(reached, wanted, ())]
        paths = {each.path for each in added}
        if not any(each.path in paths for each in kept):
            return [*kept, *added]
        kept = [each for each in kept if each.path not in paths]


def preserving(body: Json, updated: Json, live: Json) -> Json:
    """Return `body` with the live value of each field in which its result, `updated`, differs."""
    body = deepcopy(body)
    for path, _ in _changes(_content(updated), _content(live), ()):
        _copy_field(body, live, path)
    return body


def _content(obj: Json) -> Json:
    metadata = {k: v for k, v in obj["metadata"].items() if k not in SERVER_METADATA}
    maps = {name: metadata.get(name) or {} for name in ("labels", "annotations")}
    return {**obj, "metadata": metadata | maps, "status": None}


def _copy_field(node: Any, live: Any, path: Steps) -> None:
    """Copy one field from `live` to `node`. A list whose length differs is copied whole."""
    step: Any = path[0]
    rest = path[1:]
    source = live[step] if isinstance(live, list) else live.get(step, _ABSENT)
    target = node[step] if isinstance(node, list) else node.get(step)
    if source is _ABSENT:
        node.pop(step, None)
    elif rest and isinstance(source, dict):
        node[step] = target or {}
        _copy_field(node[step], source, rest)
    elif rest and isinstance(target, list) and len(target) == len(source):
        _copy_field(target, source, rest)
    else:
        node[step] = deepcopy(source)


def _changes(old: Any, new: Any, path: Steps) -> Iterator[tuple[Steps, Any]]:
    """Yield the path and the new value of each field that differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            yield from _changes(old.get(name, _ABSENT), new.get(name, _ABSENT), (*path, name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(*pair, (*path, index))
    elif old != new:
        yield path, new


def _operation(path: Steps, value: Any) -> Operation:
    pointer = pointers.spell(map(str, path))
    if value is _ABSENT:
        return Operation((), "remove", pointer, None)
    return Operation((), "replace" if isinstance(path[-1], int) else "add", pointer, value)


def with_overrides(spec: Json, by_member: Mapping[str, Sequence[Operation]]) -> Json:
    """Return `spec` with an override for each member. Those that are right stay as written."""
    stored = {
        each["clusterName"]: each for each in spec.get("overrides") or [] if each.get("clusterName")
    }
    entries = dict(stored)
    for name in [*stored, *sorted(by_member.keys() - stored.keys())]:
        written = dig(stored, name, "clusterOverrides") or []
        plain = [
            Operation((), each.get("op") or "replace", each["path"], each.get("value"))
            for each in written
            if "valueTemplate" not in each
        ]
        listed = list(map(_written, by_member.get(name, plain)))
        is_plain = len(plain) == len(written) and "images" not in stored.get(name, {})
        if listed != list(map(_written, plain)) or not is_plain:
            entries[name] = {"clusterName": name, "clusterOverrides": listed}
    return {**spec, "overrides": list(entries.values())} if entries or "overrides" in spec else spec


def _written(operation: Operation) -> Json:
    op = {} if operation.op == "replace" else {"op": operation.op}
    value = {} if operation.value is None else {"value": operation.value}
    return {**op, "path": operation.path, **value}


def preference_spec(host: HostSnapshot, planned: Planned, copies: Copies) -> Json | None:
    """Return the preference's spec under which KubeFed moves no replica, if it must change."""
    kind, key = planned.kind.federated.kind, planned.obj.key
    preference = host.preference(planned.kind, key)
    if not (preference and preference.target_kind == kind and kind in kubefed.SCHEDULED_KINDS):
        return None
    if isinstance(preference.spec, Condition):
        raise DowngradeError(f"its ReplicaSchedulingPreference: {preference.spec.message}")
    stored: Json = host.preferences[key]["spec"]
    # KubeFed shares replicas among all members, even those that lack the namespace.
    outside = {name: {"maxReplicas": 0} for name in host.fleet.keys() - planned.plan.selected}
    clusters = stored.get("clusters") or {ANY_MEMBER: {"weight": 1}}
    narrowed = {**stored, "clusters": clusters | outside}
    running = {n: count for n in sorted(copies) if (count := dig(copies[n], "spec", "replicas"))}
    members = planned.plan.selected if preference.intersects else host.fleet
    shares = (preference.shares or {}).values()
    capacity = {each.name: each.capacity for each in shares if each.capacity is not None}
    for spec in (stored, narrowed):
        plan = kubefed.replicas(PreferenceSpec.parse(spec), key, members, copies, capacity)
        if plan == running or not copies:
            return None if spec is stored else spec
    raise DowngradeError(
        f"KubeFed would move replicas from {_shares(running)} to {_shares(plan)}; wait until all "
        "pods are ready, or give each member that minReplicas in the ReplicaSchedulingPreference"
    )


def _shares(counts: Mapping[str, int]) -> str:
    return ",".join(f"{name}={count}" for name, count in counts.items()) or "none"


def without_bookkeeping(obj: Json) -> Json:
    """Return a federated object without the annotations and status that only we keep current."""
    obj = deepcopy(obj)
    for name in _BOOKKEEPING:
        (obj["metadata"].get("annotations") or {}).pop(name, None)
    if status := obj.get("status"):
        kept = as_kubefed_stores(status)
        kept["conditions"] = [each for each in kept["conditions"] if each["type"] == PROPAGATION]
        obj["status"] = {name: value for name, value in kept.items() if value}
    return obj
