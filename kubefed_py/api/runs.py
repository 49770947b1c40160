"""How each member's run of a Job, or the like, ended, as a federated object stores it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

import orjson

MOST_RECORDED = 1200
"""Above this, the runs of members that have left the fleet are forgotten."""
HASH_LENGTH = 12
UID_LENGTH = 8
_REMEMBERED = 3


class Result(StrEnum):
    """How far a run has got."""

    STARTED = "Started"
    COMPLETE = "Complete"
    FAILED = "Failed"


class Run(NamedTuple):
    """One object in one member. Its hash and UID are cut short, so that a fleet's runs fit."""

    hash: str
    uid: str
    created: str
    result: Result
    earlier: tuple[str, ...] = ()
    """The hashes of the last revisions that completed before it."""

    def of_revision(self, digest: str) -> "Run | None":
        """Return the run of the copy with this hash, if it has had one."""
        short = digest[:HASH_LENGTH]
        if short in self.earlier:
            return self._replace(hash=short, result=Result.COMPLETE)
        return self if short == self.hash else None

    @property
    def is_finished(self) -> bool:
        return self.result is not Result.STARTED

    def after(self, recorded: "Run | None") -> "Run":
        """Return this run with what the record knows. A deletion can hide that it had finished."""
        if recorded is None:
            return self
        keeps_result = recorded.uid == self.uid and not self.is_finished
        completed = (recorded.hash,) if recorded.result is Result.COMPLETE else ()
        earlier = [each for each in (*completed, *recorded.earlier) if each != self.hash]
        result = recorded.result if keeps_result else self.result
        return self._replace(result=result, earlier=tuple(earlier[:_REMEMBERED]))


def read_runs(annotation: str) -> dict[str, Run]:
    """Return the runs in an annotation, by member. What cannot be read counts as no run."""
    try:
        rows = ((member, *text.split(" ")) for member, text in orjson.loads(annotation).items())
        return {
            member: Run(digest, uid, created, Result(result), tuple(earlier))
            for member, digest, uid, created, result, *earlier in rows
        }
    except (ValueError, AttributeError):
        return {}


def write_runs(runs: Mapping[str, Run]) -> str | None:
    """Return the annotation that `read_runs` reads, or None if there is no run."""
    rows = {member: " ".join((*run[:4], *run.earlier)) for member, run in sorted(runs.items())}
    return orjson.dumps(rows).decode() if rows else None
