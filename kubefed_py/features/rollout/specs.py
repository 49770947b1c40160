"""A FleetRollout's spec: how it is read from the owner's annotation, and how commands edit it.

The annotation only adds to what the rollout's record has, so losing it takes nothing back.
"""

from collections.abc import Collection

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.api.rollout import (
    FleetRolloutSpec,
    FleetRolloutStatus,
    MemberState,
    Phase,
    RolloutSpec,
)
from kubefed_py.errors import KubeFedError
from kubefed_py.features.rollout import releases
from kubefed_py.fields.schema import suggestion
from kubefed_py.objects import Json, Key, dig, group_of

_ENDED = (Phase.COMPLETE, Phase.UNDONE)


def read(owner: Json) -> FleetRolloutSpec:
    """Return the spec that the owner's annotation holds, or raise InvalidError."""
    text = dig(owner, "metadata", "annotations", names.STEERING_ANNOTATION) or "{}"
    where = f"{owner['kind']} {Key.of(owner)}: annotation {names.STEERING_ANNOTATION}"
    try:
        given = orjson.loads(text)
        if not isinstance(given, dict):
            raise InvalidError("must be a map")
        spec = FleetRolloutSpec.parse(given, "")
        if unknown := given.keys() - spec.model_dump(by_alias=True).keys():
            raise FieldError(min(unknown), "is no field of it")
    except (orjson.JSONDecodeError, InvalidError) as error:
        problem = error if isinstance(error, InvalidError) else "must be JSON"
        raise InvalidError(f"{where}: {problem}; correct it, or remove it") from None
    return spec


def annotation(spec: FleetRolloutSpec) -> str | None:
    """Return the text that `read` takes for `spec`, or None if it asks for nothing."""
    asked = spec.to_json()
    return orjson.dumps(asked).decode() if asked else None


def merged(
    recorded: FleetRolloutSpec, asked: FleetRolloutSpec, status: FleetRolloutStatus
) -> FleetRolloutSpec:
    """Return the recorded spec with what an annotation asks. Only `paused: false` ends a pause."""
    is_paused = recorded.paused if asked.paused is None else asked.paused
    if asked.release is not None and asked.release == status.release:
        known = current(recorded, status)
        waves = {*(known.approved_waves or ()), *(asked.approved_waves or ())}
        members = {*(known.skipped_members or ()), *(asked.skipped_members or ())}
        recorded = FleetRolloutSpec(
            release=asked.release,
            approved_waves=sorted(waves) or None,
            skipped_members=sorted(members) or None,
            undo=known.undo or asked.undo or None,
        )
    return recorded.model_copy(update={"paused": is_paused or None})


def has_caught_up(status: FleetRolloutStatus, owner: Json | None) -> bool:
    """Whether a FleetRollout's newest release has started, and is the owner's latest edit."""
    newest = releases.newest(status)
    if newest is None or (status.phase not in _ENDED and status.waves is None):
        return False
    if owner is None:
        return True
    try:
        strategy = RolloutSpec.parse(dig(owner, "spec", "rollout"))
    except InvalidError:
        return False
    # A build is not in its owner's spec, and a later one that fails must not prevent an undo.
    is_build = group_of(owner) == names.FLEET_GROUP
    generation = str(owner["metadata"]["generation"])
    return strategy == status.strategy and (is_build or generation in newest.objects.values())


def current(spec: FleetRolloutSpec, status: FleetRolloutStatus) -> FleetRolloutSpec:
    """Return the spec without what was asked of an older release. Only a pause outlasts one."""
    return spec if spec.release == status.release else FleetRolloutSpec(paused=spec.paused)


def paused(spec: FleetRolloutSpec, status: FleetRolloutStatus, *, pause: bool) -> FleetRolloutSpec:
    return current(spec, status).model_copy(update={"paused": pause})


def approved(
    spec: FleetRolloutSpec, status: FleetRolloutStatus, wave: str | None
) -> FleetRolloutSpec:
    """Return the spec with a wave approved, by default the one that awaits approval."""
    spec = _while_running(spec, status)
    waves = status.strategy.waves if status.strategy else None
    manual = [each.name for each in waves or [] if each.approval == "Manual"]
    choices = f"name one of {', '.join(manual)}" if manual else "none has `approval: Manual`"
    if wave is None and status.phase != Phase.AWAITING_APPROVAL:
        raise KubeFedError(f"no wave awaits approval now; {choices}")
    wave = wave or status.wave
    if wave not in manual:
        raise KubeFedError(f"no manual wave is named {wave!r}; {choices}")
    listed = sorted({*(spec.approved_waves or ()), wave})
    return spec.model_copy(update={"approved_waves": listed})


def skipped(
    spec: FleetRolloutSpec, status: FleetRolloutStatus, members: Collection[str]
) -> FleetRolloutSpec:
    """Return the spec with these members skipped. Raise KubeFedError for an unknown one."""
    spec = _while_running(spec, status)
    known = [member.name for member in status.members or []]
    for name in members:
        if name not in known:
            cure = suggestion(name, known) or "see `kubefedctl rollout status`"
            raise KubeFedError(f"the rollout has no member named {name!r}; {cure}")
    listed = sorted({*(spec.skipped_members or ()), *members})
    return spec.model_copy(update={"skipped_members": listed})


def undone(spec: FleetRolloutSpec, status: FleetRolloutStatus) -> FleetRolloutSpec:
    """Return the spec with an undo. Raise KubeFedError if there is no release to return to."""
    if releases.last_healthy(status) is None:
        raise KubeFedError(
            f"no release before {status.release} has been healthy in every member, "
            "so there is none to return to; correct the object instead"
        )
    changes = {"release": status.release, "undo": True}
    return current(spec, status).model_copy(update=changes)


def is_observed(spec: FleetRolloutSpec, status: FleetRolloutStatus) -> bool:
    """Whether `status` shows that the controller has acted on all of `spec`."""
    spec = current(spec, status)
    phase = status.phase
    if spec.undo:
        returning = any(each.state == MemberState.PROGRESSING for each in status.members or [])
        return phase == Phase.UNDONE and not returning
    if phase in _ENDED:
        return True
    counted = {each.name for each in status.members or [] if each.state != MemberState.SKIPPED}
    awaited = status.wave if phase == Phase.AWAITING_APPROVAL else None
    return (
        (phase == Phase.STOPPED or (phase == Phase.PAUSED) == bool(spec.paused))
        and counted.isdisjoint(spec.skipped_members or ())
        and awaited not in (spec.approved_waves or ())
    )


def _while_running(spec: FleetRolloutSpec, status: FleetRolloutStatus) -> FleetRolloutSpec:
    """Return the spec, tied to the newest release. Raise KubeFedError if that has ended."""
    if status.phase in _ENDED:
        raise KubeFedError(f"nothing is being rolled out: {status.message}")
    return current(spec, status).model_copy(update={"release": status.release})
