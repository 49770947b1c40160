"""What a deleted delivery waits for."""

from collections.abc import Collection, Mapping
from datetime import datetime

from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.models import FINALIZER, DeliveryKey, RunReason
from kubefed_py.delivery.results import RunResult
from kubefed_py.errors import some_of
from kubefed_py.objects import Json

GRACE = 10
"""Seconds for which a dependant may yet be deleted: one `kubectl delete` takes them in turn."""


def dependencies(obj: Json) -> frozenset[DeliveryKey]:
    listed = obj["spec"].get("dependsOn") or []
    return frozenset(DeliveryKey.needed_by(obj, each) for each in listed)


def seconds_since(obj: Json, now: datetime) -> float:
    """Return how long ago the object was deleted."""
    return (now - datetime.fromisoformat(obj["metadata"]["deletionTimestamp"])).total_seconds()


def awaiting_dependants(obj: Json, others: Collection[Json], now: datetime) -> RunResult | None:
    """Return the wait for dependants, or None if there is none. Those in a cycle do not wait."""
    key = DeliveryKey.of(obj)
    by_key = {DeliveryKey.of(each): each for each in others}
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


def all_dependencies(obj: Json, others: Mapping[DeliveryKey, Json]) -> set[DeliveryKey]:
    """Return the deliveries that `obj` depends on, directly or through `others`."""
    found, due = set[DeliveryKey](), set(dependencies(obj))
    while due:
        found |= due
        due = {key for each in due & others.keys() for key in dependencies(others[each])} - found
    return found
