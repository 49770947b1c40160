"""A federated object, read once into the compact form that decisions use."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.api.choice import Choice
from kubefed_py.api.codes import Code, HoldReason, Reason, State, member_cause
from kubefed_py.api.conditions import Condition
from kubefed_py.api.edits import Edit
from kubefed_py.api.federated import PROPAGATION, Batch, FederatedSpec, PlacementSpec, RenderedFor
from kubefed_py.api.holds import Approval, HeldRemoval, Loss, read_approvals, read_counts
from kubefed_py.api.model import FieldError, InvalidError, Problem
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.runs import Run, read_runs
from kubefed_py.api.target_names import federated_name, recorded_name
from kubefed_py.api.typeconfig import FederatedType, HealthExpressions
from kubefed_py.objects import DEEPEST_NESTING, Json, Key, dig, hash_of_spec, nests_deeper, packed
from kubefed_py.plan import kinds, pointers
from kubefed_py.plan.data import deletes_its_claims, holds_data
from kubefed_py.plan.dropped_count import COUNT_DROPPED, has_lost_count
from kubefed_py.plan.naming import read_naming
from kubefed_py.plan.overrides import Overrides
from kubefed_py.plan.placement import CHOICE_FIELDS, Leader, Placement, shared_set
from kubefed_py.plan.pointers import Pointer
from kubefed_py.plan.render import can_be_ignored
from kubefed_py.plan.revisions import Rendered, Revision, digest_of, revision_content
from kubefed_py.plan.sources import SOURCE_TYPES

_ORPHAN_ANNOTATIONS = (names.ORPHAN_ANNOTATION, *names.LEGACY_ORPHAN_ANNOTATIONS)
_NO_APPROVALS: Mapping[str, Approval] = {}
_NO_COUNTS: Mapping[str, int] = {}
_NO_RUNS: Mapping[str, Run] = {}
_HOLD_REASONS = {reason.value: reason for reason in HoldReason}


class Needed(NamedTuple):
    """An entry of `spec.dependsOn`."""

    kind: str
    name: str
    """As it was written: the object's own name, or that of its copies."""
    namespace: str | None = None
    """None is that of the object which has the entry."""
    needs_health: bool = True

    def key(self, dependent: Key) -> Key:
        """Return the object's key on the host."""
        namespace = dependent.namespace if self.namespace is None else self.namespace
        return Key(namespace, federated_name(self.name))

    def __str__(self) -> str:
        return f"{self.kind} {Key(self.namespace or '', self.name)}"


class Order(NamedTuple):
    """The fields of a spec that say when copies may be written."""

    suspended: bool = False
    depends_on: tuple[Needed, ...] = ()
    rollout: RolloutSpec | None = None
    batch: Batch | None = None


_AT_ONCE = Order()


class RolloutRevision(NamedTuple):
    """What is kept of an object whose changes go wave by wave."""

    digest: str
    content: bytes
    released_by: str | None
    """The key of another owner's rollout. Otherwise the object has one of its own."""
    created: str
    before: tuple[bytes, frozenset[str]] | None = None
    """If this edit added the rollout: the content that was healthy, and in which members."""
    was_taken_over: bool = False
    """It had copies before it followed this rollout, which knows nothing of those."""


@dataclass(frozen=True, slots=True)
class FederatedObject:
    """A Federated* object of any kind, with its spec checked and its annotations parsed."""

    key: Key
    copy_key: Key
    name_failure: Condition | None
    """What is wrong with `kubefed.io/target-name`."""
    uid: str
    generation: int
    spec_hash: int
    placement: Placement | Condition
    """The placement, or why it cannot be used."""
    has_choice: bool
    """Whether it stores a choice of members, be that of use or not."""
    is_choice_reset: bool
    chosen_by: str | None
    """The delivery whose choice of members it has, if it makes none of its own."""
    revision: Revision | Condition
    """The template and overrides, or why they cannot be used."""
    order: Order
    health: HealthExpressions | None
    """Its own expressions. They are no part of a revision, so an edit acts everywhere at once."""
    rollout_revision: RolloutRevision | None = field(repr=False)
    record_annotation: str | None
    steering_annotation: str | None
    finalizers: tuple[str, ...]
    terminating: bool
    orphans: bool
    recreates: bool
    sensitive: bool
    """It holds a secret value, or once did, so no member's message about it may be quoted."""
    delete_options: str | None
    recorded: frozenset[str]
    """The members that may hold a copy."""
    is_annotated: bool
    """Whether `recorded` comes from our annotation, and not from status."""
    moving_to: frozenset[str]
    """The members that must be healthy before those that it is leaving lose their copies."""
    disposable: bool
    approvals: Mapping[str, Approval]
    """By the member from which a person has allowed its removal."""
    kept: frozenset[str]
    """The members in which a person wants its copy to stay, unmanaged."""
    is_emptied: bool
    """Its delivery has placed it nowhere, in order to prune it."""
    pruned_from: frozenset[str] | None
    """If it is being pruned: the members that lose their copies, though they are selected."""
    pruned_among: Mapping[str, int]
    """If it is being pruned: how many copies the whole prune takes from each of those."""
    pruned_where_absent: frozenset[str]
    """The members that lose their copies if their render of a chart lacks the object."""
    runs: Mapping[str, Run]
    """By member, if its copies are meant to finish."""
    status: Json
    resource_version: str = field(compare=False)
    edit: Edit = field(compare=False)
    recorded_earlier: frozenset[str] = field(compare=False)
    """The members to which an earlier process may have written this generation."""
    _entry_of: dict[str, Json] = field(default_factory=dict, init=False, compare=False, repr=False)

    @classmethod
    def read(
        cls, kind: FederatedType, obj: Json, known: "FederatedObject | None" = None
    ) -> "FederatedObject":
        """Read a stored object. It never fails: what is wrong is kept as a Condition.

        `known` is an earlier reading, whose spec is reused if that has not changed.
        """
        metadata = obj["metadata"]
        key, uid, generation = Key.of(obj), metadata.get("uid", ""), metadata.get("generation", 0)
        annotations = metadata.get("annotations") or {}
        spec = obj.get("spec")
        if known and known.uid != uid:
            known = None
        finalizers = tuple(metadata.get("finalizers") or ())
        status = _read_status(obj.get("status"))
        listed = annotations.get(names.MEMBERS_ANNOTATION)
        recorded = _recorded(listed, status, finalizers, known)
        placed_as = None
        if recorded or status.get("clusters"):
            placed_as = known.copy_key.name if known else recorded_name(obj)
        annotated = annotations.get(names.TARGET_NAME_ANNOTATION)
        name, name_failure = read_naming(kind.target, key.name, annotated, placed_as)
        copy_key, spec_hash = kind.copy_key(key, name), hash_of_spec(obj)
        is_same_spec = known and (known.generation, known.spec_hash) == (generation, spec_hash)
        if known and is_same_spec and known.copy_key == copy_key:
            placement, revision, order = known.placement, known.revision, known.order
            health, rollout_revision = known.health, known.rollout_revision
        else:
            placement, health, rollout_revision = read_placement(obj), _read_health(spec), None
            revision, order = _read_spec(kind, copy_key, spec)
        if (placement is COUNT_DROPPED) != has_lost_count(obj):  # that takes no edit of the spec
            placement = read_placement(obj)
        released_by = annotations.get(names.RELEASED_BY_ANNOTATION)
        if not (released_by or order.rollout) or isinstance(revision, Condition):
            rollout_revision = None
        elif rollout_revision is None or rollout_revision.released_by != released_by:
            content, created = revision_content(spec), metadata.get("creationTimestamp", "")
            before = known._healthy_revision() if known and not known.rollout_revision else None
            was_taken_over = names.TAKEN_OVER_ANNOTATION in annotations
            rollout_revision = RolloutRevision(
                digest_of(content), content, released_by, created, before, was_taken_over
            )
        approved = annotations.get(names.APPROVED_REMOVALS_ANNOTATION)
        ran = annotations.get(names.RUNS_ANNOTATION)
        pruned = annotations.get(names.PRUNED_FROM_ANNOTATION)
        among = annotations.get(names.PRUNED_AMONG_ANNOTATION)
        earlier = known.recorded_earlier if known else recorded
        if known and earlier and not (is_same_spec and earlier <= recorded):
            earlier = earlier & recorded if is_same_spec else member_list(None)
        return cls(
            key,
            copy_key,
            name_failure,
            uid,
            generation,
            spec_hash,
            _with_choice(placement, obj),
            names.CHOICE_ANNOTATION in annotations,
            Choice.is_reset(obj),
            annotations.get(names.CHOSEN_BY_ANNOTATION),
            revision,
            order,
            health,
            rollout_revision,
            annotations.get(names.RECORD_ANNOTATION),
            annotations.get(names.STEERING_ANNOTATION),
            finalizers,
            terminating="deletionTimestamp" in metadata,
            orphans=any(annotations.get(name) == "true" for name in _ORPHAN_ANNOTATIONS),
            recreates=annotations.get(names.RECREATE_ANNOTATION) == "true",
            sensitive=annotations.get(names.SENSITIVE_ANNOTATION) == "true"
            or dig(spec, "templateFrom") is not None,
            delete_options=annotations.get(names.DELETE_OPTIONS_ANNOTATION),
            recorded=recorded,
            is_annotated=listed is not None,
            moving_to=member_list(annotations.get(names.MOVING_TO_ANNOTATION)),
            disposable=annotations.get(names.DISPOSABLE_ANNOTATION) == "true",
            approvals=read_approvals(approved) if approved else _NO_APPROVALS,
            kept=member_list(annotations.get(names.KEPT_COPIES_ANNOTATION)),
            is_emptied=bool(annotations.get(names.EMPTIED_ANNOTATION)),
            pruned_from=None if pruned is None else member_list(pruned),
            pruned_among=read_counts(among) if among else _NO_COUNTS,
            pruned_where_absent=member_list(annotations.get(names.PRUNED_WHERE_ABSENT_ANNOTATION)),
            runs=read_runs(ran) if ran else _NO_RUNS,
            status=status,
            resource_version=metadata.get("resourceVersion", ""),
            edit=Edit.latest(metadata, known.edit if known else None),
            recorded_earlier=earlier,
        )

    @property
    def real_key(self) -> Key:
        """Its namespace and the name of its copies, by which commands show it."""
        return Key(self.key.namespace, self.copy_key.name)

    def answers_to(self, name: str) -> bool:
        """Whether `name` is its own, or that of its copies."""
        return name in (self.key.name, self.copy_key.name)

    @property
    def has_finalizer(self) -> bool:
        return names.SYNC_FINALIZER in self.finalizers

    @property
    def choice(self) -> Choice | None:
        """The members that were chosen for its placement, if that chooses any."""
        return self.placement.choice if isinstance(self.placement, Placement) else None

    @property
    def leader(self) -> Leader | None:
        """What its `sameAs` names."""
        return self.placement.same_as if isinstance(self.placement, Placement) else None

    @property
    def source_name(self) -> str | None:
        """The name in `spec.templateFrom`, if the spec is usable."""
        return self.revision.source_name if isinstance(self.revision, Revision) else None

    @property
    def holds_data(self) -> bool:
        """Whether its copies hold data, or keep it in claims, and nobody has written that off."""
        revision = self.revision
        if self.disposable or not isinstance(revision, Revision):
            return False
        template, overrides = map(orjson.loads, (revision.template, revision.given_overrides))
        return revision.scales_data or holds_data(revision.target, template, overrides)

    @property
    def _entries(self) -> list[Json]:
        return self.status.get("clusters") or []

    @property
    def confirmed(self) -> dict[str, Json]:
        """The stored entries of the members that hold this generation."""
        is_current = self.status.get("observedGeneration") == self.generation
        entries = self._entries if is_current else []
        return {entry["name"]: entry for entry in entries if not entry.get("status")}

    def _healthy_revision(self) -> tuple[bytes, frozenset[str]] | None:
        """Return this revision's content and its members, if it is healthy in all that hold it."""
        healths = {entry.get("health") for entry in self.confirmed.values()}
        if isinstance(self.revision, Condition) or healths != {State.HEALTHY}:
            return None
        spec = {
            "template": orjson.loads(self.revision.template),
            "templateFrom": self.source_name and {"name": self.source_name},
            "overrides": orjson.loads(self.revision.given_overrides),
            "renderedFor": self.revision.rendered_for and self.revision.rendered_for.to_json(),
            "retainReplicas": self.revision.retains_replicas,
            "ignoreFields": list(map(pointers.spell, self.revision.ignored)),
        }
        return revision_content(spec), frozenset(self.confirmed)

    def reported(self, member: str) -> Json:
        """Return the member's entry in the stored status, or an empty one."""
        if not self._entry_of:  # every member asks, so a search would take quadratic time
            self._entry_of.update((entry["name"], entry) for entry in reversed(self._entries))
        return self._entry_of.get(member, {})

    def held(self, member: str) -> HeldRemoval | None:
        """Return the hold that status records for the member, unless a person has ended it."""
        entry = self.reported(member)
        if entry.get("status") != Code.REMOVAL_HELD or self.disposable or member in self.kept:
            return None
        loss = Loss.read(entry["loss"]) if entry.get("loss") else None
        if member in self.approvals and self.approvals[member].covers(loss or Loss()):
            return None
        # Without a reason it may be a hold for numbers, which only a person may end.
        is_deletion = self.terminating and self.status.get("observedGeneration") == self.generation
        presumed = HoldReason.TOO_MANY_DELETIONS if is_deletion else HoldReason.TOO_MANY
        reason = _HOLD_REASONS.get(entry.get("reason", ""), presumed)
        return HeldRemoval(reason, member_cause(member, entry.get("message", "")), loss)

    @property
    def held_in(self) -> list[str]:
        """The members whose stored entry says that their removal is held."""
        return [e["name"] for e in self._entries if e.get("status") == Code.REMOVAL_HELD]

    @property
    def inputs(self) -> tuple[Any, ...]:
        """Everything of this object's that its plan depends on."""
        deletion = self.terminating and (self.has_finalizer, self.delete_options)
        pruned = self.is_emptied, self.pruned_from, self.pruned_where_absent
        decisions = self.recreates, self.disposable, self.approvals, self.kept, pruned
        spec = self.generation, self.spec_hash, self.choice, self.placement is COUNT_DROPPED
        identity = self.uid, self.copy_key, self.name_failure, self.chosen_by
        return identity, spec, decisions, self.orphans, self.rollout_revision, deletion


NO_PLACEMENT = Condition(
    Reason.COMPUTE_PLACEMENT_FAILED,
    "spec.placement: has neither clusters nor clusterSelector, so copies stay as they are; "
    "set one, or `clusters: []` to remove them all",
    path=("spec", "placement"),
)


@lru_cache(maxsize=256)  # most objects have the same members, and can share the set
def member_list(annotation: str | None) -> frozenset[str]:
    """Return the names in a comma-separated annotation."""
    return frozenset((annotation or "").split(",")) - {""}


def _read_status(status: Any) -> Json:
    """Return the stored status, or an empty one if a CRD without a schema has let in nonsense."""
    for part, key in (("clusters", "name"), ("conditions", "type")):
        entries = dig(status, part) or []
        if not isinstance(entries, list) or not all(
            isinstance(dig(each, key), str) and isinstance(each.get("status", ""), str)
            for each in entries
        ):
            return {}
    return status if isinstance(status, dict) else {}


def _recorded(
    listed: str | None, status: Json, finalizers: tuple[str, ...], known: FederatedObject | None
) -> frozenset[str]:
    """Return the members that may hold a copy. `listed` is our annotation of them."""
    if listed is not None:
        return member_list(listed)
    # KubeFed kept no such list, and `kubectl replace` drops ours. Status is the next best source.
    guarded = names.SYNC_FINALIZER in finalizers
    codes = {entry["name"]: entry.get("status") for entry in status.get("clusters") or []}
    reported = (
        m for m, code in codes.items() if not code or (guarded and code != Code.REMOVAL_HELD)
    )
    return frozenset(reported) | (known.recorded if known else frozenset())


def read_placement(obj: Json) -> Placement | Condition:
    """Return an object's `spec.placement`, or why it cannot be used."""
    placement = dig(obj, "spec", "placement")
    if placement is None:
        return NO_PLACEMENT
    if has_lost_count(obj):
        return COUNT_DROPPED
    try:
        read = Placement.read(PlacementSpec.parse(placement, "spec.placement"))
        if read.same_as and obj.get("kind") == "FederatedNamespace":
            why = "a namespace limits the objects in it, and cannot follow one; use count"
            raise FieldError("spec.placement.sameAs", why)
    except InvalidError as error:
        chooses = isinstance(placement, dict) and not CHOICE_FIELDS.isdisjoint(placement)
        reason = Reason.CHOOSE_MEMBERS_FAILED if chooses else Reason.COMPUTE_PLACEMENT_FAILED
        return Condition.of(reason, Problem.of(error))
    return _with_choice(read, obj)


def _with_choice(placement: Placement | Condition, obj: Json) -> Placement | Condition:
    if isinstance(placement, Placement) and placement.count:
        return replace(placement, choice=Choice.read(obj))
    return placement


def _read_health(spec: Any) -> HealthExpressions | None:
    given = dig(spec, "health")
    try:
        return None if given is None else HealthExpressions.parse(given)
    except InvalidError:
        return None  # `_read_spec` reports it


def read_revision(kind: FederatedType, copy_key: Key, spec: Any) -> Revision | Condition:
    """Return the revision that a spec holds, or why it cannot be used."""
    return _read_spec(kind, copy_key, spec)[0]


def _read_spec(
    kind: FederatedType, copy_key: Key, given: Any
) -> tuple[Revision | Condition, Order]:
    try:
        if nests_deeper(given, DEEPEST_NESTING):
            raise FieldError("spec", f"is nested over {DEEPEST_NESTING} levels deep; flatten it")
        spec = FederatedSpec.parse(
            {**given, "placement": None} if dig(given, "placement") else given
        )
        if spec.template_from and kind.name not in SOURCE_TYPES:
            problem = "is only for Secrets and ConfigMaps; write the object in spec.template"
            raise FieldError("spec.templateFrom", problem)
        if spec.rollout:
            spec.rollout.check_waves()
        ignored = [
            read_ignored(path, f"spec.ignoreFields[{position}]")
            for position, path in enumerate(spec.ignore_fields or [])
        ]
        rendered_for = _read_rendered_for(spec.rendered_for) if spec.rendered_for else None
        overrides = Overrides.read(
            spec.overrides or [], dotted=kind.federated.group in names.LEGACY_GROUPS
        )
    except InvalidError as error:
        return spec_failure(error), Order(suspended=dig(given, "suspend") is True)
    scales = kind.name in kinds.SCALABLE or isinstance(dig(spec.template, "spec", "replicas"), int)
    template = packed(spec.template or {})
    revision = Revision(
        kind.target,
        copy_key,
        template,
        overrides,
        bool(spec.retain_replicas) or kinds.REPLICAS in ignored,
        tuple(pointer for pointer in ignored if pointer != kinds.REPLICAS),
        scales,
        packed(given.get("overrides")),
        has_template=spec.template is not None or spec.template_from is not None,
        scales_data=deletes_its_claims(spec.template, "whenScaled"),
        source_name=spec.template_from.name if spec.template_from else None,
        rendered_for=rendered_for,
    )
    needed = tuple(
        Needed(each.kind, each.name, each.namespace, each.wait_for != PROPAGATION)
        for each in spec.depends_on or ()
    )
    order = Order(bool(spec.suspend), needed, spec.rollout, spec.batch)
    return revision, _AT_ONCE if order == _AT_ONCE else order


def _read_rendered_for(given: RenderedFor) -> Rendered:
    rendered = Rendered(shared_set(*given.present), shared_set(*given.absent or ()))
    if both := rendered.present & rendered.absent:
        raise FieldError("spec.renderedFor", f"lists {min(both)} as both present and absent")
    return rendered


def spec_failure(error: InvalidError) -> Condition:
    """Return what status says of a spec from which no copy can be made."""
    in_overrides = isinstance(error, FieldError) and error.path.startswith("spec.overrides")
    code = Code.APPLY_OVERRIDES_FAILED if in_overrides else Code.COMPUTE_RESOURCE_FAILED
    return Condition.of(code, Problem.of(error))


def read_ignored(path: str, where: str) -> Pointer:
    """Return the pointer to a field that is left to the member. Raises FieldError."""
    pointer = pointers.parse(path)
    if not path.startswith("/") or not all(pointer):
        raise FieldError(where, "must be a path in the copy, like /spec/replicas")
    if not can_be_ignored(pointer):
        raise FieldError(
            where,
            "covers the copy's name, kind or our own marks; "
            "name single labels or annotations, which stay anyway if the template lacks them",
        )
    return pointer
