"""`spec.rollout`, and the FleetRollout that shows how far a change has come."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from kubefed_py.api import names
from kubefed_py.api.model import Duration, Model, Time
from kubefed_py.api.selectors import LabelSelector
from kubefed_py.objects import Resource

ROLLOUTS = Resource(names.FLEET_GROUP, names.FLEET_VERSION, "fleetrollouts", "FleetRollout")
LAST_WAVE = "(rest)"
"""Takes the members that no wave selects."""
MOST_WAVES = 50


def _count_or_share(value: Any) -> Any:
    if not re.fullmatch(r"[1-9]\d*" if isinstance(value, int) else r"([1-9]\d?|100)%", str(value)):
        raise ValueError("must be a number from 1, or a percentage from 1% to 100%")
    return value


class Wave(Model):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=63)]
    cluster_selector: LabelSelector
    """A member belongs to the first wave that selects it. An empty selector takes all."""
    max_concurrent: Annotated[int | str, BeforeValidator(_count_or_share)] | None = None
    """How many members may be in progress at once: a number, or a percentage of the wave."""
    soak: Duration | None = None
    """How long the wave must stay healthy before the next one starts."""
    approval: Literal["Automatic", "Manual"] | None = None
    """With Manual, the wave starts only after `kubefedctl rollout approve`."""


class RolloutSpec(Model):
    progress_deadline: Duration | None = None
    """How long a member may take to become healthy. The default is 10m."""
    waves: Annotated[list[Wave], Field(max_length=MOST_WAVES)] | None = None
    """In order. Members that none selects go last."""


class Steering(Model):
    """A copy of the owner's annotation kubefed.io/steering. An edit here is put back."""

    paused: bool | None = None
    """Move no further member."""
    release: int | None = None
    """The number of the release that the fields below apply to. They lapse with the next one."""
    approved_waves: list[str] | None = None
    skipped_members: list[str] | None = None
    """The rollout neither waits for these, nor stops when they fail."""
    undo: bool | None = None
    """Return every member to the last healthy release."""


class Phase(StrEnum):
    PROGRESSING = "Progressing"
    AWAITING_APPROVAL = "AwaitingApproval"
    PAUSED = "Paused"
    STOPPED = "Stopped"
    UNDONE = "Undone"
    COMPLETE = "Complete"


class MemberState(StrEnum):
    WAITING = "Waiting"
    PROGRESSING = "Progressing"
    HEALTHY = "Healthy"
    FAILED = "Failed"
    BLOCKED = "Blocked"
    SKIPPED = "Skipped"


class Release(Model):
    number: int
    objects: dict[str, str]
    """By `<type>/<namespace>/<name>`: the object's generation, or "" if it has changed since."""
    source: str
    """Where it came from: a generation, or a commit."""
    published: Time
    healthy: bool = False
    """It has been healthy in every member, and has not been undone."""


class MemberProgress(Model):
    name: str
    wave: str
    release: int | None = None
    """Without one, what the member holds is left alone."""
    state: str | None = None
    """Waiting, Progressing, Healthy, Failed, Blocked or Skipped, while the rollout runs."""
    since: Time | None = None
    """When it began to be in progress."""


class WaveProgress(Model):
    name: str
    healthy_since: Time | None = None
    passed: bool = False


class Progress(Model):
    phase: str | None = None
    """Progressing, AwaitingApproval, Paused, Stopped, Undone or Complete."""
    message: str | None = None
    release: int | None = None
    """The newest one, which is being rolled out."""
    wave: str | None = None
    """The one that the rollout has come to."""
    strategy: RolloutSpec | None = None
    releases: list[Release] | None = None
    """Oldest first."""
    members: list[MemberProgress] | None = None
    waves: list[WaveProgress] | None = None
