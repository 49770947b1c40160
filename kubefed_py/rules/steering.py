"""What a person may ask of a rollout: from its progress, the owner's next annotation."""

from collections.abc import Collection

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.api.rollout import MemberState, Phase, Progress, RolloutSpec, Steering
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json, Key, dig, group_of
from kubefed_py.rules import releases
from kubefed_py.rules.schema import suggestion

_ENDED = (Phase.COMPLETE, Phase.UNDONE)


def read(owner: Json) -> Steering:
    """Return what the owner's annotation asks for. Raises InvalidError."""
    text = dig(owner, "metadata", "annotations", names.STEERING_ANNOTATION) or "{}"
    where = f"{owner['kind']} {Key.of(owner)}: annotation {names.STEERING_ANNOTATION}"
    try:
        given = orjson.loads(text)
        if not isinstance(given, dict):
            raise InvalidError("must be a map")
        steering = Steering.parse(given, "")
        if unknown := given.keys() - steering.model_dump(by_alias=True).keys():
            raise InvalidError(f"{min(unknown)}: is no field of it")
    except (orjson.JSONDecodeError, InvalidError) as error:
        problem = error if isinstance(error, InvalidError) else "must be JSON"
        raise InvalidError(f"{where}: {problem}; correct it, or remove it") from None
    return steering


def annotation(steering: Steering) -> str | None:
    """Return the value that `read` takes for `steering`, or None if it asks for nothing."""
    asked = steering.to_json()
    return orjson.dumps(asked).decode() if asked else None


def has_caught_up(progress: Progress, owner: Json | None) -> bool:
    """Whether a FleetRollout's newest release has started, and is the owner's latest edit."""
    newest = releases.newest(progress)
    if newest is None or (progress.phase not in _ENDED and progress.waves is None):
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
    return strategy == progress.strategy and (is_build or generation in newest.objects.values())


def current(steering: Steering, progress: Progress) -> Steering:
    """Without what was asked of an older release."""
    return steering if steering.release == progress.release else Steering(paused=steering.paused)


def paused(steering: Steering, progress: Progress, *, pause: bool) -> Steering:
    return current(steering, progress).model_copy(update={"paused": pause or None})


def approved(steering: Steering, progress: Progress, wave: str | None) -> Steering:
    """The default is the wave that awaits approval."""
    steering = _while_running(steering, progress)
    waves = progress.strategy.waves if progress.strategy else None
    manual = [each.name for each in waves or [] if each.approval == "Manual"]
    choices = f"name one of {', '.join(manual)}" if manual else "none has `approval: Manual`"
    if wave is None and progress.phase != Phase.AWAITING_APPROVAL:
        raise KubeFedError(f"no wave awaits approval now; {choices}")
    wave = wave or progress.wave
    if wave not in manual:
        raise KubeFedError(f"no manual wave is named {wave!r}; {choices}")
    listed = sorted({*(steering.approved_waves or ()), wave})
    return steering.model_copy(update={"approved_waves": listed})


def skipped(steering: Steering, progress: Progress, members: Collection[str]) -> Steering:
    steering = _while_running(steering, progress)
    known = [member.name for member in progress.members or []]
    for name in members:
        if name not in known:
            cure = suggestion(name, known) or "see `kubefedctl rollout status`"
            raise KubeFedError(f"the rollout has no member named {name!r}; {cure}")
    listed = sorted({*(steering.skipped_members or ()), *members})
    return steering.model_copy(update={"skipped_members": listed})


def undone(steering: Steering, progress: Progress) -> Steering:
    if releases.last_healthy(progress) is None:
        raise KubeFedError(
            f"no release before {progress.release} has been healthy in every member, "
            "so there is none to return to; correct the object instead"
        )
    changes = {"release": progress.release, "undo": True}
    return current(steering, progress).model_copy(update=changes)


def is_heeded(steering: Steering, progress: Progress) -> bool:
    """Whether `progress` shows that the controller has acted on all of `steering`."""
    steering, phase = current(steering, progress), progress.phase
    if steering.undo or phase in _ENDED:
        return phase == Phase.UNDONE or not steering.undo
    counted = {each.name for each in progress.members or [] if each.state != MemberState.SKIPPED}
    awaited = progress.wave if phase == Phase.AWAITING_APPROVAL else None
    return (
        (phase == Phase.STOPPED or (phase == Phase.PAUSED) == bool(steering.paused))
        and counted.isdisjoint(steering.skipped_members or ())
        and awaited not in (steering.approved_waves or ())
    )


def _while_running(steering: Steering, progress: Progress) -> Steering:
    if progress.phase in _ENDED:
        raise KubeFedError(f"nothing is being rolled out: {progress.message}")
    return current(steering, progress).model_copy(update={"release": progress.release})
