"""Which of the objects that have left a build are pruned, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from kubefed_py.api.target_names import federated_name
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import inventory, ownership
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.models import DeliveryKey
from kubefed_py.delivery.prune import deletion
from kubefed_py.features.dependencies.order import LONGEST_CHAIN
from kubefed_py.objects import Json, Key, dig, maps_in
from kubefed_py.plan.data import is_definition

# The order in which copies leave a member. A custom resource's finalizer needs its operator, and
# a webhook without its server would refuse whatever follows.
_CUSTOM, _WEBHOOK, _WORKLOAD, _OTHER = range(4)
_WEBHOOK_GROUPS = ("admissionregistration.k8s.io", "apiregistration.k8s.io")
_WORKLOAD_GROUPS = ("apps", "batch")
_CORE_WORKLOADS = ("pods", "replicationcontrollers")


class PruneStep(NamedTuple):
    """How far one object's prune may go now."""

    members: frozenset[str]
    """Those that are to lose their copies."""
    is_last: bool
    """No copy has to stay, so the object can go too."""


class MovedObject(NamedTuple):
    """An object that has left the build for another delivery's, and may use the rest."""

    live: Json
    next_owner: DeliveryKey
    is_taken: bool
    """A run of the next owner has written it."""
    holds_ready: bool
    """False if the next owner depends on the last, and so cannot run until that is Ready."""


def moves(
    left: Mapping[Address, Json],
    previous: Json,
    deliveries: Iterable[Json],
    types: Collection[FederatedType],
) -> dict[Address, MovedObject]:
    """Return those of the objects that have `left` the build of `previous` for another's."""
    staying = {
        DeliveryKey.of(each): each for each in deliveries if not ownership.is_terminating(each)
    }
    listed = {
        (key, address.id)
        for key, each in staying.items()
        for address in inventory.read(each.get("status") or {}, types)
    }
    found = {}
    for address, live in left.items():
        next_owner = ownership.owner_of(live) or ownership.next_owner_of(live)
        # A Namespace or a CRD uses nothing, and may be let go for one that never takes it over.
        if next_owner is None or next_owner not in staying or ownership.contents(address, types):
            continue
        # The next owner's labels alone may have been set by hand.
        is_taken = (next_owner, address.id) in listed and not ownership.next_owner_of(live)
        needed = deletion.all_dependencies(staying[next_owner], staying)
        holds_ready = ownership.is_terminating(previous) or DeliveryKey.of(previous) not in needed
        found[address] = MovedObject(live, next_owner, is_taken, holds_ready)
    return found


def obstacles(
    moved: Mapping[Address, MovedObject], members: Collection[str]
) -> dict[str, results.Obstacle]:
    """Return a cause for each of `members` where a moved object is not healthy in its new build."""
    found: dict[str, results.Obstacle] = {}
    for address, move in sorted(moved.items(), key=lambda each: each[1].holds_ready):
        if move.is_taken:
            own = results.obstacles({str(address): move.live}, members)
        else:
            waiting = results.Obstacle(f"{address} (has yet to be taken over by {move.next_owner})")
            own = dict.fromkeys(
                ownership.members_with_copies(move.live).intersection(members), waiting
            )
        found |= {m: each._replace(holds_ready=move.holds_ready) for m, each in own.items()}
    return found


def to_prune(
    stale: Mapping[Address, Json],
    staying: Iterable[Address],
    types: Collection[FederatedType],
    *,
    prune: bool,
    transferred: Container[Address] = (),
) -> set[Address]:
    """Return those of `stale` that are pruned. The rest are let go, and keep their copies.

    `stale` are the owner's objects on the host that have left its build. `staying` are the build's
    objects and anyone else's, at least those in `contents` of any stale one. Other builds have
    the `transferred` ones.
    """
    spared = {
        address
        for address, live in stale.items()
        if not prune or ownership.is_spared(live) or address in transferred
    }
    return stale.keys() - spared - ownership.shared(stale, [*staying, *spared], types)


def to_prune_where_absent(
    built: Mapping[Address, Json],
    staying: Mapping[Address, Json],
    types: Collection[FederatedType],
    *,
    prune: bool,
) -> dict[Address, frozenset[str]]:
    """Return the absent members from which each of `built` is pruned. The rest keep their copies.

    It is `to_prune`, member by member. `staying` are as there, and may include `built`.
    """
    stale: dict[str, dict[Address, Json]] = defaultdict(dict)
    for address, live in built.items():
        for member in ownership.absent_with_copies(live):
            stale[member][address] = live
    holders = {address: ownership.members_with_copies(obj) for address, obj in staying.items()}
    pruned: dict[Address, set[str]] = defaultdict(set)
    for member, its in stale.items():
        others = (a for a, members in holders.items() if member in members and a not in its)
        for address in to_prune(its, others, types, prune=prune):
            pruned[address].add(member)
    return {address: frozenset(members) for address, members in pruned.items()}


def steps(
    candidates: Mapping[Address, Json],
    types: Collection[FederatedType],
    unready: Collection[str],
    absent: Mapping[Address, frozenset[str]] | None = None,
) -> dict[Address, PruneStep]:
    """Return how far each candidate's prune may go now.

    A copy goes once its member is not `unready`, and has lost all that may need the copy.
    The candidates in `absent` stay in the build, and leave only the members that it gives.
    """
    absent = absent or {}
    leaving = {a: absent.get(a, ownership.members_with_copies(o)) for a, o in candidates.items()}
    kinds = {address: address.type_in(types) for address in candidates}
    namespaces = {address for address in candidates if address.is_namespace(types)}
    ranks = _ranks({a: live for a, live in candidates.items() if a not in namespaces}, kinds)
    first: dict[str, tuple[int, int]] = {}
    occupied: dict[str, set[str]] = {}
    for address, rank in ranks.items():
        with_copies = leaving[address]
        first |= {member: min(rank, first.get(member, rank)) for member in with_copies}
        occupied.setdefault(address.key.namespace, set()).update(with_copies)
    result = {}
    for address, live in candidates.items():
        with_copies = leaving[address]
        if address in namespaces:
            needed = occupied.get(address.key.name, set())
        else:
            needed = {member for member in with_copies if first[member] < ranks[address]}
        begun = ownership.pruned_members(live) | ownership.pruned_absent_members(live)
        members = with_copies.difference(unready, needed) | (with_copies & begun)
        # Without their FederatedNamespace, objects would keep their copies.
        is_occupied = address in namespaces and address.key.name in occupied
        is_last = members == with_copies and not is_occupied and address not in absent
        result[address] = PruneStep(members, is_last)
    return result


def sizes(candidates: Iterable[Json]) -> Counter[str]:
    """Return how many copies a prune has yet to take from each member, unless approved ahead.

    The guard sees one step at a time, and needs this to hold the first if the whole is too large.
    """
    counted = (live for live in candidates if not ownership.is_disposable(live))
    return Counter(member for live in counted for member in ownership.members_with_copies(live))


def _beside(key: Key, name: str) -> Key:
    """Return the key of the federated object that goes by `name` in the same namespace."""
    return Key(key.namespace, federated_name(name))


def _ranks(
    candidates: Mapping[Address, Json], kinds: Mapping[Address, FederatedType | None]
) -> dict[Address, tuple[int, int]]:
    """Return the order of pruning, lowest first. Ranks, unlike `dependsOn`, cannot form a cycle."""
    defined = {a.key.name for a, kind in kinds.items() if kind and is_definition(kind.target)}
    ranks = {address: (_tier(kinds[address], defined), 0) for address in candidates}
    named = {(address.resource.kind, address.key): address for address in candidates}
    edges = [
        (address, needed)
        for address, live in candidates.items()
        # Hooks order a chart's install. They would put all its objects into one tier.
        if not dig(live, "spec", "batch")
        for each in maps_in(dig(live, "spec", "dependsOn"))
        if (needed := named.get((each["kind"], _beside(address.key, each["name"]))))
    ]
    for _ in range(LONGEST_CHAIN):
        for address, needed in edges:
            tier, place = ranks[needed]
            ranks[address] = min(ranks[address], (tier, place - 1))
    return ranks


def _tier(kind: FederatedType | None, defined: Container[str]) -> int:
    if kind is None:
        return _OTHER
    group = kind.target.group
    if kind.name in defined or ("." in group and not group.endswith(".k8s.io")):
        return _CUSTOM
    if group in _WEBHOOK_GROUPS:
        return _WEBHOOK
    return _WORKLOAD if group in _WORKLOAD_GROUPS or kind.name in _CORE_WORKLOADS else _OTHER
