"""Releases, each a set of objects at a revision, and the history that a record keeps of them.

A record names each revision by its digest, against which anyone could test a guess at a Secret.
So a FleetRollout shows generations in their place.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.rollout import LAST_WAVE, MemberProgress, Phase, Progress, Release, RolloutSpec
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.objects import Key, Resource, dig, timestamp

HISTORY = 5
"""How many releases a record keeps, besides those in use and the last healthy one."""
_LONGEST_NAME = 253
_REVISED = ("template", "overrides", "retainReplicas")


def record_key(owner: Resource, key: Key, system_namespace: str) -> Key:
    """Where the FleetRollout of this object is."""
    name = f"{owner.kind.lower()}-{key.name}"
    if len(name) > _LONGEST_NAME or owner.group not in (names.TYPES_GROUP, names.FLEET_GROUP):
        unique = digest(f"{owner.group}/{name}".encode())
        name = f"{name[: _LONGEST_NAME - len(unique) - 1].rstrip('.-')}-{unique}"
    return Key(key.namespace or system_namespace, name)


def reference(kind: FederatedType, key: Key) -> str:
    """How a release names a federated object."""
    return f"{kind.name}/{key.namespace}/{key.name}"


def referent(name: str) -> tuple[str, Key]:
    """The name of the type, and the object's key."""
    type_name, _, rest = name.partition("/")
    namespace, _, own = rest.partition("/")
    return type_name, Key(namespace, own)


def content(spec: Any) -> bytes:
    """The part of a federated object's spec that goes wave by wave."""
    revised = {field: dig(spec, field) for field in _REVISED if dig(spec, field)}
    return bytes(memoryview(orjson.dumps(revised, option=orjson.OPT_SORT_KEYS)))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def newest(progress: Progress) -> Release | None:
    return progress.releases[-1] if progress.releases else None


def last_healthy(progress: Progress) -> Release | None:
    """What `undo` returns to."""
    earlier = (progress.releases or [])[:-1]
    return next((release for release in reversed(earlier) if release.healthy), None)


def publish(
    progress: Progress,
    strategy: RolloutSpec,
    objects: Mapping[str, str],
    source: str,
    now: datetime,
) -> Progress:
    """Make `objects` the newest release, which starts from the first wave."""
    latest = newest(progress)
    if latest and latest.objects == objects:
        if strategy == progress.strategy:
            return progress
        # Other waves, or another deadline, may be the cure for a stop.
        phase = Phase.PROGRESSING.value if progress.phase == Phase.STOPPED else progress.phase
        return progress.model_copy(update={"strategy": strategy, "phase": phase})
    number = latest.number + 1 if latest else 1
    same = _reverted_to(progress, objects)
    release = Release(
        number=number,
        objects=dict(objects),
        source=source,
        published=timestamp(now),
        healthy=same is not None and same.healthy,
    )
    members = [
        each.model_copy(
            update={
                "release": number if same and each.release == same.number else each.release,
                "state": None,
                "since": None,
            }
        )
        for each in progress.members or []
    ]
    return trimmed(
        Progress(
            phase=Phase.PROGRESSING.value,
            message=f"release {number} is about to start",
            release=number,
            strategy=strategy,
            releases=[*(each for each in progress.releases or [] if each is not same), release],
            members=members,
        )
    )


def inherited(objects: Mapping[str, str], members: Iterable[str], now: datetime) -> Progress:
    """The record of an object that was healthy in these members before it had one."""
    release = Release(
        number=1,
        objects=dict(objects),
        source="before the first rollout",
        published=timestamp(now),
        healthy=True,
    )
    seats = [MemberProgress(name=name, wave=LAST_WAVE, release=1) for name in sorted(members)]
    return Progress(phase=Phase.COMPLETE.value, release=1, releases=[release], members=seats)


def _reverted_to(progress: Progress, objects: Mapping[str, str]) -> Release | None:
    """Members that never left such a release are on the newest one again, out of turn.

    That would remove from them at once whatever a later release had added, so there must be none.
    """
    for release in reversed(progress.releases or []):
        if release.objects == objects:
            return release
        if not release.objects.keys() <= objects.keys():
            break
    return None


def trimmed(progress: Progress) -> Progress:
    releases, fallback = progress.releases or [], last_healthy(progress)
    needed = {member.release for member in progress.members or []}
    needed |= {release.number for release in releases[-HISTORY:]}
    kept = [each for each in releases if each.number in needed or each is fallback]
    return progress.model_copy(update={"releases": kept})


def revisions(progress: Progress) -> set[str]:
    """The digests that must stay stored."""
    return {each for release in progress.releases or [] for each in release.objects.values()}


def renamed(progress: Progress, rename: Callable[[str, str], str]) -> Progress:
    """Return `progress` with `rename(object, revision)` in place of each revision."""
    if not progress.releases:
        return progress
    listed = [
        each.model_copy(update={"objects": {k: rename(k, v) for k, v in each.objects.items()}})
        for each in progress.releases
    ]
    return progress.model_copy(update={"releases": listed})
