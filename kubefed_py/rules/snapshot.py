"""A federated object, read once into the compact form that decisions use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from kubefed_py.api import legacy, names
from kubefed_py.api.codes import Code, HoldReason, Reason, State
from kubefed_py.api.federated import FederatedSpec, Placement
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import DEEPEST_NESTING, Json, Key, dig, nests_deeper, packed
from kubefed_py.rules import releases
from kubefed_py.rules.contents import deletes_its_claims
from kubefed_py.rules.holds import Approval, HeldRemoval, Loss, read_approvals
from kubefed_py.rules.overrides import Overrides
from kubefed_py.rules.patching import OverrideError
from kubefed_py.rules.placement import Choice
from kubefed_py.rules.render import Revision
from kubefed_py.rules.waves import Strategy

_ORPHAN_ANNOTATIONS = (names.ORPHAN_ANNOTATION, *legacy.ORPHAN_ANNOTATIONS)
_NOBODY: frozenset[str] = frozenset()
_NO_APPROVALS: Mapping[str, Approval] = {}
_HOLD_REASONS = {reason.value: reason for reason in HoldReason}
_SCALABLE = ("deployments.apps", "replicasets.apps", "statefulsets.apps", "replicationcontrollers")


class Problem(NamedTuple):
    """Why placement is unknown."""

    reason: Reason
    message: str


class Fault(NamedTuple):
    """Why no copy can be rendered."""

    code: Code
    message: str


class Needed(NamedTuple):
    """A federated object in the same namespace."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Order(NamedTuple):
    """When copies may be written."""

    suspended: bool = False
    depends_on: tuple[Needed, ...] = ()
    rollout: RolloutSpec | None = None


_AT_ONCE = Order()


class Staging(NamedTuple):
    """What is kept of an object whose changes go wave by wave."""

    digest: str
    content: bytes
    released_by: str | None
    """The record of another owner. Otherwise the object has one of its own."""
    created: str
    before: tuple[bytes, frozenset[str]] | None = None
    """If this edit added the rollout: the content that was healthy, and in which members."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    key: Key
    uid: str
    generation: int
    choice: Choice | Problem
    revision: Revision | Fault
    order: Order
    staging: Staging | None = field(repr=False)
    record_mark: str | None
    steering: str | None
    finalizers: tuple[str, ...]
    terminating: bool
    orphans: bool
    recreates: bool
    sensitive: bool
    """It holds a secret value, or once did, so nobody's words about it may be repeated."""
    delete_options: str | None
    recorded: frozenset[str]
    """The members that may hold a copy."""
    is_annotated: bool
    moving_to: frozenset[str]
    """The members that must be healthy before those that it is leaving lose their copies."""
    disposable: bool
    approvals: Mapping[str, Approval]
    """By the member from which a person has allowed its removal."""
    kept: frozenset[str]
    """The members in which a person wants its copy to stay, unmanaged."""
    status: Json
    resource_version: str = field(compare=False)

    @classmethod
    def read(cls, kind: FederatedType, obj: Json, known: "Snapshot | None" = None) -> "Snapshot":
        """Never fails: what is wrong with the spec is kept as a Problem or a Fault."""
        metadata = obj["metadata"]
        key, uid, generation = Key.of(obj), metadata.get("uid", ""), metadata.get("generation", 0)
        annotations, spec = metadata.get("annotations") or {}, obj.get("spec")
        if known and (known.uid, known.generation) == (uid, generation):
            choice, revision, order = known.choice, known.revision, known.order
            staging = known.staging
        else:
            choice, staging = read_choice(obj), None
            revision, order = _read_spec(kind, key, spec)
        released_by = annotations.get(names.RELEASED_BY_ANNOTATION)
        if not (released_by or order.rollout) or isinstance(revision, Fault):
            staging = None
        elif staging is None or staging.released_by != released_by:
            content, created = releases.content(spec), metadata.get("creationTimestamp", "")
            before = known._proven() if known and known.uid == uid and not known.staging else None
            staging = Staging(releases.digest(content), content, released_by, created, before)
        finalizers = tuple(metadata.get("finalizers") or ())
        status = _read_status(obj.get("status"))
        listed = annotations.get(names.MEMBERS_ANNOTATION)
        approved = annotations.get(names.APPROVED_REMOVALS_ANNOTATION)
        return cls(
            key,
            uid,
            generation,
            choice,
            revision,
            order,
            staging,
            annotations.get(names.RECORD_ANNOTATION),
            annotations.get(names.STEERING_ANNOTATION),
            finalizers,
            terminating="deletionTimestamp" in metadata,
            orphans=any(annotations.get(name) == "true" for name in _ORPHAN_ANNOTATIONS),
            recreates=annotations.get(names.RECREATE_ANNOTATION) == "true",
            sensitive=annotations.get(names.SENSITIVE_ANNOTATION) == "true",
            delete_options=annotations.get(names.DELETE_OPTIONS_ANNOTATION),
            recorded=_recorded(
                listed, status, finalizers, known if known and known.uid == uid else None
            ),
            is_annotated=listed is not None,
            moving_to=member_list(annotations.get(names.MOVING_TO_ANNOTATION)),
            disposable=annotations.get(names.DISPOSABLE_ANNOTATION) == "true",
            approvals=read_approvals(approved) if approved else _NO_APPROVALS,
            kept=member_list(annotations.get(names.KEPT_COPIES_ANNOTATION)),
            status=status,
            resource_version=metadata.get("resourceVersion", ""),
        )

    @property
    def has_finalizer(self) -> bool:
        return names.SYNC_FINALIZER in self.finalizers

    @property
    def confirmed(self) -> dict[str, Json]:
        """The stored entries of the members that hold this generation."""
        is_current = self.status.get("observedGeneration") == self.generation
        entries = self.status.get("clusters") or [] if is_current else []
        return {entry["name"]: entry for entry in entries if not entry.get("status")}

    def _proven(self) -> tuple[bytes, frozenset[str]] | None:
        healths = {entry.get("health") for entry in self.confirmed.values()}
        if isinstance(self.revision, Fault) or healths != {State.HEALTHY}:
            return None
        spec = {
            "template": orjson.loads(self.revision.template),
            "overrides": orjson.loads(self.revision.given_overrides),
            "retainReplicas": self.revision.retains_replicas,
        }
        return releases.content(spec), frozenset(self.confirmed)

    def reported(self, member: str) -> Json:
        """The member's entry in the stored status."""
        return next((e for e in self.status.get("clusters") or [] if e["name"] == member), {})

    def held(self, member: str) -> HeldRemoval | None:
        """The hold that status records for the member, unless a person has decided on it."""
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
        return HeldRemoval(reason, entry.get("message", "").removeprefix(f"{member}: "), loss)

    @property
    def held_in(self) -> list[str]:
        """The members whose stored entry says that their removal is held."""
        entries = self.status.get("clusters") or []
        return [entry["name"] for entry in entries if entry.get("status") == Code.REMOVAL_HELD]

    @property
    def inputs(self) -> tuple[Any, ...]:
        """Everything of this object's that its plan depends on."""
        deletion = self.terminating and (self.has_finalizer, self.orphans, self.delete_options)
        decisions = self.recreates, self.disposable, self.approvals, self.kept
        return self.uid, self.generation, decisions, self.staging, deletion


NO_PLACEMENT = Problem(
    Reason.COMPUTE_PLACEMENT_FAILED,
    "spec.placement: has neither clusters nor clusterSelector, so copies stay as they are; "
    "set one, or `clusters: []` to remove them all",
)


@lru_cache(maxsize=256)  # most objects have the same members, and can share the set
def member_list(annotation: str | None) -> frozenset[str]:
    return frozenset(annotation.split(",")) - {""} if annotation else _NOBODY


def _read_status(status: Any) -> Json:
    """The stored status, or an empty one if a CRD without a schema has let in nonsense."""
    for part, key in (("clusters", "name"), ("conditions", "type")):
        entries = dig(status, part) or []
        if not isinstance(entries, list) or not all(
            isinstance(dig(each, key), str) and isinstance(each.get("status", ""), str)
            for each in entries
        ):
            return {}
    return status if isinstance(status, dict) else {}


def _recorded(
    listed: str | None, status: Json, finalizers: tuple[str, ...], known: Snapshot | None
) -> frozenset[str]:
    if listed is not None:
        return member_list(listed)
    # KubeFed kept no such list, and `kubectl replace` drops ours. Status is the next best source.
    guarded = names.SYNC_FINALIZER in finalizers
    codes = {entry["name"]: entry.get("status") for entry in status.get("clusters") or []}
    reported = (
        m for m, code in codes.items() if not code or (guarded and code != Code.REMOVAL_HELD)
    )
    return frozenset(reported) | (known.recorded if known else frozenset())


def read_choice(obj: Json) -> Choice | Problem:
    placement = dig(obj, "spec", "placement")
    if placement is None:
        return NO_PLACEMENT
    try:
        return Choice.read(Placement.parse(placement, "spec.placement"))
    except InvalidError as error:
        return Problem(Reason.COMPUTE_PLACEMENT_FAILED, str(error))


def read_revision(kind: FederatedType, key: Key, spec: Any) -> Revision | Fault:
    return _read_spec(kind, key, spec)[0]


def _read_spec(kind: FederatedType, key: Key, given: Any) -> tuple[Revision | Fault, Order]:
    try:
        if nests_deeper(given, DEEPEST_NESTING):
            raise InvalidError(f"spec: is nested over {DEEPEST_NESTING} levels deep; flatten it")
        spec = FederatedSpec.parse(
            {**given, "placement": None} if dig(given, "placement") else given
        )
        if spec.rollout:
            Strategy.read(spec.rollout)
        overrides = Overrides.read(
            spec.overrides or [], dotted=kind.federated.group in legacy.GROUPS
        )
    except InvalidError as error:
        in_overrides = isinstance(error, OverrideError) or str(error).startswith("spec.overrides")
        code = Code.APPLY_OVERRIDES_FAILED if in_overrides else Code.COMPUTE_RESOURCE_FAILED
        return Fault(code, str(error)), Order(suspended=dig(given, "suspend") is True)
    scales = kind.name in _SCALABLE or isinstance(dig(spec.template, "spec", "replicas"), int)
    template = packed(spec.template or {})
    revision = Revision(
        kind.target,
        kind.copy_key(key),
        template,
        overrides,
        bool(spec.retain_replicas),
        scales,
        packed(given.get("overrides")),
        has_template=spec.template is not None,
        scales_data=deletes_its_claims(spec.template, "whenScaled"),
    )
    needed = tuple(Needed(each.kind, each.name) for each in spec.depends_on or ())
    order = Order(bool(spec.suspend), needed, spec.rollout)
    return revision, _AT_ONCE if order == _AT_ONCE else order
