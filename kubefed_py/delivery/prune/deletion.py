"""What a deleted FleetKustomization waits for."""

from collections.abc import Collection, Mapping
from datetime import datetime

from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.models import FINALIZER, RunReason
from kubefed_py.delivery.results import RunResult
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, Key

GRACE = 10
"""Seconds for which a dependant may yet be deleted: one `kubectl delete` takes them in turn."""


def dependencies(obj: Json) -> frozenset[Key]:
    home = Key.of(obj).namespace
    listed = obj["spec"].get("dependsOn") or []
    return frozenset(Key(each.get("namespace") or home, each["name"]) for each in listed)


def seconds_since(obj: Json, now: datetime) -> float:
    """Return how long ago the object was deleted."""
    return (now - datetime.fromisoformat(obj["metadata"]["deletionTimestamp"])).total_seconds()


def awaiting_dependants(obj: Json, others: Collection[Json], now: datetime) -> RunResult | None:
    """Return the wait for dependants, or None if there is none. Those in a cycle do not wait."""
    key = Key.of(obj)
    by_key = {Key.of(each): each for each in others}
    below = all_dependencies(obj, by_key)
    dependants = {k: v for k, v in by_key.items() if key in dependencies(v) and k not in below}
    staying = sorted(str(k) for k, v in dependants.items() if not ownership.is_terminating(v))
    leaving = sorted(
        str(k)
        for k, v in dependants.items()
        if ownership.is_terminating(v) and FINALIZER in v["metadata"].get("finalizers", ())
    )
    if leaving:
        message = f"pruning waits until its dependants are gone: {some_of(leaving)}"
        return RunResult(RunReason.PROGRESSING, message)
    if staying and seconds_since(obj, now) < GRACE:
        message = f"pruning starts {GRACE}s after the deletion, as dependants stay"
        return RunResult(RunReason.PROGRESSING, f"{message}: {some_of(staying)}")
    return None


def all_dependencies(obj: Json, others: Mapping[Key, Json]) -> set[Key]:
    """Return the FleetKustomizations that `obj` depends on, directly or through `others`."""
    found, due = set[Key](), set(dependencies(obj))
    while due:
        found |= due
        due = {key for each in due & others.keys() for key in dependencies(others[each])} - found
    return found
