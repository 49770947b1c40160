"""What the releases of a delivery's rollout say of its objects."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.rollout import FleetRolloutStatus, Phase
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.models import DeliveryKey, RunReason
from kubefed_py.delivery.results import RunResult
from kubefed_py.features.rollout import releases
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.revisions import digest_of, revision_content


def name_of(address: Address, types: Iterable[FederatedType]) -> str:
    """Return how a release names the object, or "" if its type has been disabled."""
    kind = address.type_in(types)
    return releases.reference(kind, address.key) if kind else ""


def release_of(
    objects: Mapping[Address, Json], rollout: Key, types: Collection[FederatedType]
) -> dict[str, bytes]:
    """Return the release that these objects make: the content of each that follows `rollout`."""
    return {
        name_of(address, types): revision_content(obj["spec"])
        for address, obj in objects.items()
        if dig(obj, "metadata", "annotations", names.RELEASED_BY_ANNOTATION) == str(rollout)
    }


def is_recorded(snapshot: RolloutSnapshot | None, owner: str, release: Mapping[str, bytes]) -> bool:
    """Whether `release` is the newest in the rollout of the owner with this UID."""
    newest = releases.newest(snapshot.status) if snapshot and snapshot.owner == owner else None
    return newest is not None and newest.objects == releases.digests(release)


def awaited(
    snapshot: RolloutSnapshot | None, owner: str, release: Mapping[str, bytes]
) -> RunResult | None:
    """Return what the rollout waits for, or None once `release` has passed every wave."""
    if snapshot and snapshot.error:
        return RunResult(RunReason.RECONCILIATION_FAILED, snapshot.error)
    if snapshot is None or not is_recorded(snapshot, owner, release):
        return RunResult(RunReason.PROGRESSING, "the release has yet to be recorded")
    phase = snapshot.status.phase
    message = f"rollout: {snapshot.status.message}"
    if phase in (Phase.STOPPED, Phase.UNDONE):
        return RunResult(RunReason.ROLLOUT_STOPPED, message)
    return None if phase == Phase.COMPLETE else RunResult(RunReason.PROGRESSING, message)


def has_undone(snapshot: RolloutSnapshot | None, owner: str, release: Mapping[str, bytes]) -> bool:
    """Whether an undo has taken back `release`, which then neither rolls out nor prunes.

    `owner` is the delivery's UID.
    """
    is_undone = snapshot is not None and snapshot.status.phase == Phase.UNDONE
    return is_undone and is_recorded(snapshot, owner, release)


def is_proven(progress: FleetRolloutStatus, name: str, spec: Any) -> bool:
    """Whether this is the last spec of the object that has passed every wave."""
    passed = [r.objects[name] for r in progress.releases or [] if r.healthy and name in r.objects]
    return passed[-1:] == [digest_of(revision_content(spec))]


def is_dropped(progress: FleetRolloutStatus, name: str) -> bool:
    """Whether the rollout takes the object's copies away."""
    having = [name in release.objects for release in progress.releases or []]
    return any(having) and not having[-1]


def is_named(progress: FleetRolloutStatus, name: str) -> bool:
    """Whether any recorded release has the object."""
    return any(name in release.objects for release in progress.releases or [])


def has_reached(progress: FleetRolloutStatus, member: str) -> bool:
    """Whether the member is given the newest release."""
    given = (each.release for each in progress.members or [] if each.name == member)
    return progress.phase == Phase.COMPLETE or progress.release in given


def first_release(objects: Mapping[str, Json]) -> tuple[dict[str, bytes], frozenset[str]] | None:
    """Return `NewRelease.before` for what was delivered without a rollout, if it is healthy."""
    if not objects or not all(
        results.is_ready(obj)
        and not dig(obj, "metadata", "annotations", names.RELEASED_BY_ANNOTATION)
        for obj in objects.values()
    ):
        return None
    contents = {name: revision_content(obj["spec"]) for name, obj in objects.items()}
    return contents, frozenset[str]().union(*map(ownership.members_with_copies, objects.values()))


def to_bring_back(
    snapshot: RolloutSnapshot,
    dropped: Mapping[str, Json],
    placement: Json | None,
    owner: DeliveryKey,
    types: Collection[FederatedType],
) -> Objects:
    """Return the objects that an undo has returned to, and that the newest release lacks.

    `dropped` has `without_content` of each. One that it lacks gets `placement`.
    """
    newest = releases.newest(snapshot.status)
    fallback = releases.last_healthy(snapshot.status)
    if not (snapshot.status.phase == Phase.UNDONE and newest and fallback):
        return {}
    # For a rollout that has kept only revisions. Any of them may hold a Secret's value.
    default = {
        "metadata": {"annotations": {names.SENSITIVE_ANNOTATION: "true"}},
        "spec": {"placement": placement},
    }
    kinds = {each.name: each for each in types}
    objects = {}
    for name in sorted(fallback.objects.keys() - newest.objects.keys()):
        type_name, key = releases.referent(name)
        kind = kinds.get(type_name)
        content = snapshot.content(fallback.objects[name])
        if kind is None or content is None:
            continue
        rest = dropped.get(name, default)
        metadata = {"labels": (dig(rest, "metadata", "labels") or {}) | owner.labels}
        spec = rest["spec"] | orjson.loads(content)
        obj = kind.federated.manifest(key, rest["metadata"] | metadata, spec=spec)
        address = Address(kind.federated, Key.of(obj))
        objects[address] = ownership.released_by(obj, str(snapshot.key))
    return objects
