"""Whether a controller is alive, judged from its Leases.

All times are the host's API server's, so neither the caller's clock nor the controller's matters.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.shards import Shard, count_held_by, split
from kubefed_py.objects import Json, dig, maps_in, timestamp

NO_CONTROLLER = "NoController"
"""The reason that commands give for an outage."""


class Outage(NamedTuple):
    """A shard, or an unsharded control plane, that no controller serves."""

    shard: Shard
    lease: str
    """The name of the Lease that shows it, or "" if no controller has ever run."""
    cause: str
    last_renewed: datetime | None = None

    def __str__(self) -> str:
        index, count = self.shard.index, self.shard.count
        whose = f" for shard {index + 1} of {count}" if count > 1 else ""
        return f"no controller is alive{whose}: {self.cause}"


class Liveness(NamedTuple):
    """What the Leases say of the controllers."""

    outages: tuple[Outage, ...] = ()
    unknown: str = ""
    """Why it cannot be told, as with KubeFed or an older release. There are no outages then."""

    def outage_in(self, namespace: str) -> Outage | None:
        """Return the outage of the shard that serves a namespace. "" is the cluster scope."""
        return next((each for each in self.outages if each.shard.owns(namespace)), None)

    def within(self, namespaces: Collection[str]) -> "Liveness":
        """Return only what concerns these namespaces."""
        outages = (each for each in self.outages if any(map(each.shard.owns, namespaces)))
        return self._replace(outages=tuple(outages))


def shards_of(lease: Json | None, system_namespace: str) -> list[Shard]:
    """Return the shards whose leaders hold the controller's Lease together, if any do."""
    count = count_held_by(dig(lease, "spec", "holderIdentity") or "")
    return split(count, system_namespace) if count > 1 else []


def judge(leases: Mapping[str, Json], system_namespace: str, now: datetime) -> Liveness:
    """Return the liveness that these Leases show. They are given by name."""
    own = [name for name in (names.LEASE_NAME, names.HEARTBEAT_LEASE_NAME) if name in leases]
    if not own:
        return Liveness(unknown="there is no Lease; an older controller may run without one")
    causes = {name: _why_lapsed(name, leases[name], now) for name in own}
    if all(causes.values()):
        last = max(own, key=lambda name: _renewed(leases[name]))
        whole = Shard(system_namespace=system_namespace)
        return Liveness((Outage(whole, last, causes[last], _renewed(leases[last])),))
    if causes.get(names.HEARTBEAT_LEASE_NAME) == "":
        return Liveness()
    outages = (
        Outage(shard, shard.lease_name, cause)
        for shard in shards_of(leases[names.LEASE_NAME], system_namespace)
        if (cause := _why_lapsed(shard.lease_name, leases.get(shard.lease_name), now))
    )
    return Liveness(tuple(outages))


def _why_lapsed(name: str, lease: Json | None, now: datetime) -> str:
    """Return why a Lease shows no live holder, or "" if it does."""
    if lease is None:
        return f"nobody has taken the Lease {name}"
    renewed = _renewed(lease)
    if not (holder := dig(lease, "spec", "holderIdentity")):
        return f"the last one stopped after {timestamp(renewed)}, and gave up the Lease {name}"
    if (now - renewed).total_seconds() > (dig(lease, "spec", "leaseDurationSeconds") or 0):
        return f"{holder} has not renewed the Lease {name} since {timestamp(renewed)}"
    return ""


def _renewed(lease: Json) -> datetime:
    """Return when the server stored the last renewal. `renewTime` is by the holder's clock."""
    stored = [
        entry["time"]
        for entry in maps_in(lease["metadata"].get("managedFields"))
        if "time" in entry and dig(entry, "fieldsV1", "f:spec", "f:renewTime") is not None
    ]
    claimed = dig(lease, "spec", "renewTime") or lease["metadata"]["creationTimestamp"]
    return datetime.fromisoformat(max(stored, default=claimed))
