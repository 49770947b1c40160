"""`spec.rollout`, and the FleetRollout that shows how far a change has come.

`RolloutSpec` is what a user writes in an object's `spec.rollout`. `FleetRolloutSpec` and
`FleetRolloutStatus` are the two halves of the FleetRollout, which only the controller writes.
"""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from kubefed_py.api import names
from kubefed_py.api.model import Duration, FieldError, Model, Time
from kubefed_py.api.selectors import LabelSelector, Selector
from kubefed_py.objects import Resource

ROLLOUTS = Resource(names.FLEET_GROUP, names.FLEET_VERSION, "fleetrollouts", "FleetRollout")
LAST_WAVE = "(rest)"
"""Takes the members that no wave selects."""
MOST_WAVES = 50
RESTORED = "Restored"
"""What is shown for a copy that an undo has returned to the last healthy release."""


def _count_or_share(value: Any) -> Any:
    if not re.fullmatch(r"[1-9]\d*" if isinstance(value, int) else r"([1-9]\d?|100)%", str(value)):
        raise ValueError("must be a number from 1, or a percentage from 1% to 100%")
    return value


class WaveSpec(Model):
    """Members that get a change together."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=63)]
    """The name by which status and commands refer to the wave."""
    cluster_selector: LabelSelector
    """A member belongs to the first wave that selects it. An empty selector takes all."""
    max_concurrent: Annotated[int | str, BeforeValidator(_count_or_share)] | None = None
    """How many members may be in progress at once: a number, or a percentage of the wave."""
    soak: Duration | None = None
    """How long the wave must stay healthy before the next one starts."""
    approval: Literal["Automatic", "Manual"] | None = None
    """With Manual, the wave starts only after `kubefedctl rollout approve`."""


class RolloutSpec(Model):
    """The waves in which a change reaches members."""

    progress_deadline: Duration | None = None
    """How long a member may take to become healthy. The default is 10m."""
    waves: Annotated[list[WaveSpec], Field(max_length=MOST_WAVES)] | None = None
    """The waves, in order. Members that no wave selects go last."""

    def check_waves(self) -> None:
        """Raise FieldError for a repeated name or an invalid selector."""
        seen = set()
        for index, wave in enumerate(self.waves or []):
            where = f"spec.rollout.waves[{index}]"
            if wave.name in seen:
                raise FieldError(f"{where}.name", f"two waves are named {wave.name}; rename one")
            seen.add(wave.name)
            Selector.read(wave.cluster_selector, f"{where}.clusterSelector")


class FleetRolloutSpec(Model):
    """What the owner's annotation kubefed.io/steering has asked. An edit here is put back."""

    paused: bool | None = None
    """Give the release to no more members."""
    release: int | None = None
    """The number of the release that the fields below apply to. They lapse with the next one."""
    approved_waves: list[str] | None = None
    """The manual waves that have been approved."""
    skipped_members: list[str] | None = None
    """Members that the rollout does not wait for, and whose failures it ignores."""
    undo: bool | None = None
    """Return every member to the last healthy release."""


class Phase(StrEnum):
    """Where a rollout as a whole stands."""

    PROGRESSING = "Progressing"
    AWAITING_APPROVAL = "AwaitingApproval"
    PAUSED = "Paused"
    STOPPED = "Stopped"
    UNDONE = "Undone"
    COMPLETE = "Complete"
    ORPHANED = "Orphaned"
    """Its owner is gone, and so is its FleetRollout, but objects still follow the rollout."""


class MemberState(StrEnum):
    """Where one member stands in a rollout."""

    WAITING = "Waiting"
    PROGRESSING = "Progressing"
    HEALTHY = "Healthy"
    IDLE = "Idle"
    """It is healthy but runs nothing of the release, so it proves nothing."""
    FAILED = "Failed"
    BLOCKED = "Blocked"
    """It is held up by something other than the release, so no deadline runs."""
    SKIPPED = "Skipped"


class Release(Model):
    """One edit of a rollout's owner: a set of objects, each at a revision."""

    number: int
    """The number of the release, counting from 1."""
    objects: dict[str, str]
    """By `<type>/<namespace>/<name>`: the object's generation, or "" if it has changed since."""
    source: str
    """Where it came from: a generation, or a commit."""
    published: Time
    """When the release was made."""
    healthy: bool = False
    """It has been healthy in every member, and has not been undone."""


class Failure(Model):
    """Why a member has failed a release."""

    release: int
    """The number of the release that failed."""
    object: str
    """The object whose copy failed. It must run again for the member to recover."""


class RolloutMemberStatus(Model):
    """Which release a member is given, and how it is doing."""

    name: str
    """The name of the member."""
    wave: str
    """The wave that it belongs to."""
    release: int | None = None
    """The release that it is given. Without one, what the member holds is left alone."""
    previous_release: int | None = None
    """The release that it still has, until `release` has been written to it."""
    state: str | None = None
    """Waiting, Progressing, Healthy, Idle, Failed, Blocked or Skipped, until it is done."""
    since: Time | None = None
    """When it began to be in progress."""
    elapsed_seconds: int | None = None
    """How much of the deadline is known to have passed."""
    failure: Failure | None = None
    """A copy has failed and not recovered. That holds the rollout even if the member leaves."""

    @property
    def actual_release(self) -> int | None:
        return self.previous_release or self.release


class WaveStatus(Model):
    """How far one wave has come."""

    name: str
    """The name of a wave, or `<wave>/canary` for those of its members that go first as canaries."""
    healthy_since: Time | None = None
    """When the wave became healthy, which starts its soak."""
    elapsed_seconds: int | None = None
    """How much of the soak is known to have passed."""
    passed: bool = False
    """Whether the wave has been healthy for its whole soak."""


class FleetRolloutStatus(Model):
    """How far the newest release has come, and the releases before it."""

    phase: str | None = None
    """Progressing, AwaitingApproval, Paused, Stopped, Undone or Complete."""
    message: str | None = None
    """What the rollout is doing or waiting for."""
    release: int | None = None
    """The number of the newest release, which is being rolled out."""
    wave: str | None = None
    """The wave that the rollout has reached."""
    strategy: RolloutSpec | None = None
    releases: list[Release] | None = None
    """The recorded releases, oldest first."""
    members: list[RolloutMemberStatus] | None = None
    """Each member's progress."""
    waves: list[WaveStatus] | None = None
    """Each wave's progress."""
