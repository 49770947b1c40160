"""Each member's release of a chart: whether it is the first, and when the next one begins."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.runs import Result, read_runs
from kubefed_py.delivery.apply import ownership
from kubefed_py.objects import Json, dig, packed

FIELD = "memberReleases"
"""Where status keeps them."""
CONFIG_FIELD = "releasedConfigDigest"


class ChartRelease(NamedTuple):
    """One install or upgrade in one member."""

    revision: int
    """1 is the install, however often that is tried."""
    digest: str
    """Of the chart, the member's values and the patches."""
    hooks: str = ""
    """A digest of its hook Jobs and Pods, once they are rendered."""

    @property
    def is_upgrade(self) -> bool:
        return self.revision > 1

    @property
    def stamp(self) -> str:
        """What tells its hooks from those of any other release, even one with equal values."""
        return f"{self.revision}-{self.digest}"


class History(NamedTuple):
    """What the members were given before."""

    releases: Mapping[str, ChartRelease] = {}
    installed: Collection[str] = ()
    """The members in which any new release is an upgrade."""

    @classmethod
    def of(cls, status: Json, delivered: Collection[Json]) -> "History":
        """Return the history of a FleetHelmRelease, given its federated objects on the host.

        A member with copies and no record is installed, so a lost status repeats no install.
        """
        releases = read(status.get(FIELD) or [])
        holders = set[str]().union(*map(_holders, delivered))
        if not delivered:  # a restore may bring the status before the objects
            holders = set(releases)
        installing = {
            member
            for obj in delivered
            for member in _unfinished(obj)
            if member in releases and not releases[member].is_upgrade
        }
        kept = {member: each for member, each in releases.items() if member in holders}
        return cls(kept, sorted(holders - installing))

    @classmethod
    def read(cls, given: Json) -> "History":
        return cls(read(given["releases"]), given["installed"])

    def to_json(self) -> Json:
        return {"releases": stored(self.releases), "installed": sorted(self.installed)}

    def with_installed(self, members: Iterable[str]) -> "History":
        return self._replace(installed={*self.installed, *members})

    def ending(self, members: Iterable[str]) -> "History":
        """Return a history in which these members are due a new release, whatever its inputs."""
        ended = {member: self.releases[member]._replace(digest="") for member in members}
        return self._replace(releases={**self.releases, **ended})

    def release(self, member: str, digest: str) -> ChartRelease:
        """Return the release that gives a member the inputs with this digest."""
        last = self.releases.get(member)
        if last and last.digest == digest:
            return last
        if member not in self.installed:
            return ChartRelease(1, digest)
        return ChartRelease(last.revision + 1 if last else 2, digest)


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(packed(inputs, sort_keys=True)).hexdigest()[:16]


def stored(releases: Mapping[str, ChartRelease]) -> list[Json]:
    """Return the value of the field in status."""
    members: dict[ChartRelease, list[str]] = defaultdict(list)
    for member, release in sorted(releases.items()):
        members[release].append(member)
    return [release._asdict() | {"members": listed} for release, listed in members.items()]


def read(entries: Iterable[Json]) -> dict[str, ChartRelease]:
    """Return each member's release, given the value of the field in status."""
    return {
        m: ChartRelease(each["revision"], each["digest"], each.get("hooks", ""))
        for each in entries
        for m in each["members"]
    }


def _holders(obj: Json) -> set[str]:
    """Return the members that may have a copy. One that status only shows as waiting has none."""
    if dig(obj, "metadata", "annotations", names.MEMBERS_ANNOTATION) is not None:
        return set(ownership.members_with_copies(obj))
    return {each["name"] for each in dig(obj, "status", "clusters") or [] if not each.get("status")}


def _unfinished(obj: Json) -> Iterable[str]:
    """Return the members in which a federated object is a hook that has never completed."""
    if not ownership.is_hook_run(obj):
        return ()
    runs = read_runs(dig(obj, "metadata", "annotations", names.RUNS_ANNOTATION) or "")
    completed = {m for m, run in runs.items() if run.result is Result.COMPLETE or run.earlier}
    return set(dig(obj, "spec", "renderedFor", "present") or ()) - completed
