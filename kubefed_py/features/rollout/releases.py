"""Releases, each a set of objects at a revision, and the history that a rollout keeps of them.

The stored state names each revision by its digest, against which anyone could test a guess at a
Secret. So a FleetRollout shows generations in their place.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from kubefed_py.api import names
from kubefed_py.api.rollout import (
    LAST_WAVE,
    FleetRolloutStatus,
    Phase,
    Release,
    RolloutMemberStatus,
    RolloutSpec,
)
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Key, Resource, timestamp
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.revisions import digest_of

HISTORY = 5
"""How many releases a rollout keeps, besides those in use and the last healthy one."""
_LONGEST_NAME = 253


def rollout_key(owner: Resource, key: Key, system_namespace: str) -> Key:
    """Return the key of this owner's FleetRollout, which is also that of its state."""
    name = f"{owner.kind.lower()}-{key.name}"
    if len(name) > _LONGEST_NAME or owner.group not in (names.TYPES_GROUP, names.FLEET_GROUP):
        unique = digest_of(f"{owner.group}/{name}".encode())
        name = f"{name[: _LONGEST_NAME - len(unique) - 1].rstrip('.-')}-{unique}"
    return Key(key.namespace or system_namespace, name)


def rollout_of(kind: FederatedType, obj: FederatedObject, system_namespace: str) -> Key | None:
    """Return the key of the FleetRollout that says which revision of `obj` each member gets."""
    if obj.rollout_revision is None:
        return None
    if obj.rollout_revision.released_by:
        return Key.parse(obj.rollout_revision.released_by)
    return rollout_key(kind.federated, obj.key, system_namespace)


def reference(kind: FederatedType, key: Key) -> str:
    """Return the name by which a release lists a federated object."""
    return f"{kind.name}/{key.namespace}/{key.name}"


def referent(name: str) -> tuple[str, Key]:
    """Return the type's name and the object's key that a `reference` stands for."""
    type_name, _, rest = name.partition("/")
    namespace, _, own = rest.partition("/")
    return type_name, Key(namespace, own)


def digests(contents: Mapping[str, bytes]) -> dict[str, str]:
    return {name: digest_of(each) for name, each in contents.items()}


def newest(status: FleetRolloutStatus) -> Release | None:
    return status.releases[-1] if status.releases else None


def last_healthy(status: FleetRolloutStatus) -> Release | None:
    """Return the latest healthy release before the newest, which an undo goes back to."""
    earlier = (status.releases or [])[:-1]
    return next((release for release in reversed(earlier) if release.healthy), None)


def has_left(status: FleetRolloutStatus, name: str, release: Release) -> bool:
    """Whether the object was in a release before `release`, and has not come back since."""
    having = [each.number for each in status.releases or [] if name in each.objects]
    return bool(having) and max(having) < release.number


def publish(
    status: FleetRolloutStatus,
    strategy: RolloutSpec,
    objects: Mapping[str, str],
    source: str,
    now: datetime,
) -> FleetRolloutStatus:
    """Return the status with `objects` as the newest release, to start from the first wave."""
    latest = newest(status)
    if latest and latest.objects == objects:
        if strategy == status.strategy:
            return status
        # Other waves, or another deadline, may be the cure for a stop.
        phase = Phase.PROGRESSING.value if status.phase == Phase.STOPPED else status.phase
        return status.model_copy(update={"strategy": strategy, "phase": phase})
    number = latest.number + 1 if latest else 1
    same = _reverted_to(status, objects)
    release = Release(
        number=number,
        objects=dict(objects),
        source=source,
        published=timestamp(now),
        healthy=same is not None and same.healthy,
    )
    members = []
    for each in status.members or []:
        given = number if same and each.release == same.number else each.release
        members.append(each.model_copy(update={"release": given, "state": None, "since": None}))
    return trimmed(
        FleetRolloutStatus(
            phase=Phase.PROGRESSING.value,
            message=f"release {number} is about to start",
            release=number,
            strategy=strategy,
            releases=[*(each for each in status.releases or [] if each is not same), release],
            members=members,
        )
    )


def amended(status: FleetRolloutStatus, objects: Mapping[str, str]) -> FleetRolloutStatus:
    """Return the status in which the newest release has these objects, and is as far as before."""
    *earlier, latest = status.releases or []
    latest = latest.model_copy(update={"objects": dict(objects)})
    return status.model_copy(update={"releases": [*earlier, latest]})


def inherited(
    objects: Mapping[str, str], members: Iterable[str], now: datetime
) -> FleetRolloutStatus:
    """Return a first status for objects that were healthy in these members before any rollout."""
    release = Release(
        number=1,
        objects=dict(objects),
        source="before the first rollout",
        published=timestamp(now),
        healthy=True,
    )
    statuses = [
        RolloutMemberStatus(name=name, wave=LAST_WAVE, release=1) for name in sorted(members)
    ]
    return FleetRolloutStatus(
        phase=Phase.COMPLETE.value, release=1, releases=[release], members=statuses
    )


def _reverted_to(status: FleetRolloutStatus, objects: Mapping[str, str]) -> Release | None:
    """Return the earlier release that has exactly these objects, if it can be resumed.

    Members that never left such a release are on the newest one again, out of turn. That would
    remove from them at once whatever a later release had added, so there must be none.
    """
    for release in reversed(status.releases or []):
        if release.objects == objects:
            return release
        if not release.objects.keys() <= objects.keys():
            break
    return None


def trimmed(status: FleetRolloutStatus) -> FleetRolloutStatus:
    """Return the status without the old releases that nothing needs any more."""
    releases, fallback = status.releases or [], last_healthy(status)
    needed = {member.release for member in status.members or []}
    needed |= {release.number for release in releases[-HISTORY:]}
    kept = [each for each in releases if each.number in needed or each is fallback]
    return status.model_copy(update={"releases": kept})


def object_names(status: FleetRolloutStatus) -> set[str]:
    """Return the names of the objects that any release has."""
    return {name for release in status.releases or [] for name in release.objects}


def revisions(status: FleetRolloutStatus) -> set[str]:
    """Return the digests of the revisions that must stay stored."""
    return {each for release in status.releases or [] for each in release.objects.values()}


def renamed(status: FleetRolloutStatus, rename: Callable[[str, str], str]) -> FleetRolloutStatus:
    """Return the status with `rename(object, revision)` in place of each revision."""
    if not status.releases:
        return status
    listed = [
        each.model_copy(update={"objects": {k: rename(k, v) for k, v in each.objects.items()}})
        for each in status.releases
    ]
    return status.model_copy(update={"releases": listed})
