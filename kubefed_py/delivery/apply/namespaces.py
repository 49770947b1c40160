"""The FederatedNamespaces that a build's objects need, and that the build does not declare.

No delivery owns one. That of a chart's release is *implicit*: it lists members by name, and each
run that has objects in it adds those that they go to. No run takes a name out, so runs cannot
fight, and need know nothing of each other.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from kubefed_py.api import names
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.models import IMPLICIT_ANNOTATION
from kubefed_py.errors import some_of
from kubefed_py.features.choice.delivered import is_implicit
from kubefed_py.federate.wrapping import everywhere
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.objects import Json, Key, Resource, dig, maps_in, packed
from kubefed_py.plan.federated import read_placement
from kubefed_py.plan.placement import Member, Placement


@dataclass
class NamespaceNeeds:
    """What a run does about the namespaces of its objects."""

    built: Objects
    """The build, without the FederatedNamespaces that it is not to own."""
    shared: Objects = field(default_factory=dict)
    """To create or to widen, for nobody to own."""
    covered: set[Placement] = field(default_factory=set)
    """The placements of its objects in implicit namespaces. A new member of one needs a run."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NamespacePlanner:
    """Works out a build's `NamespaceNeeds`, for a run and for the previews. It only reads."""

    find: Callable[[Resource, Key], Awaitable[Json | None]]
    may_write: Callable[[Address, Json], Awaitable[bool]]
    """Whether the account may replace a stored object with this one."""
    types: Collection[FederatedType]
    system_namespace: str
    members: Callable[[], Awaitable[Iterable[Member]]]

    async def plan(
        self, built: Objects, placement: Json | None, release_namespace: str | None = None
    ) -> NamespaceNeeds:
        """Return the needs of a build. Only a chart's has a `release_namespace`."""
        needs = NamespaceNeeds(dict(built))
        kind = next((each for each in self.types if each.is_namespace), None)
        if kind is None:
            return needs
        for name, placements in sorted(_placements_by_namespace(built).items()):
            address = Address(kind.federated, Key(name, name))
            declared = built.get(address)
            if declared and not _is_plain_built_in(declared, placement):
                continue
            with suppress(ForbiddenError):  # then it is for an admin to look after
                live = await self.find(*address)
                if declared and live and ownership.owner_of(live) == ownership.owner_of(declared):
                    continue  # it limits the namespace already, which may be relied on
                needs.built.pop(address, None)
                if live:
                    await self._cover(needs, address, live, placements)
                elif name == self.system_namespace:
                    needs.warnings.append(not_federated(name))
                elif name in names.BUILT_IN_NAMESPACES:
                    spec = {"placement": everywhere()}
                    needs.shared[address] = address.resource.manifest(address.key, spec=spec)
                elif name == release_namespace:
                    needs.covered |= placements
                    placed = {"placement": _listing(await self._selected(placements))}
                    needs.shared[address] = _implicit(address, _as_helm_creates(name) | placed)
                else:
                    needs.warnings.append(not_federated(name))
        return needs

    async def _cover(
        self, needs: NamespaceNeeds, address: Address, live: Json, placements: set[Placement]
    ) -> None:
        """Have a stored FederatedNamespace widened to these placements, or warn that it is not."""
        limit = read_placement(live)
        if is_implicit(live):
            needs.covered |= placements
        if not isinstance(limit, Placement) or placements <= {limit}:
            return
        left_out = await self._selected(placements, unless=limit)
        if not left_out:
            return
        cure = "widen its placement"
        if is_implicit(live):
            wanted = widened(live, left_out)
            if await self.may_write(address, wanted):
                needs.shared[address] = _implicit(address, wanted["spec"])
                return
            cure += ", or let the account update it"
        needs.warnings.append(
            f"{address} is not placed on {some_of(left_out)}, so nothing in that "
            f"namespace goes there; {cure}"
        )

    async def _selected(
        self, placements: set[Placement], unless: Placement | None = None
    ) -> list[str]:
        """Return the members that any of `placements` takes, but not those that `unless` does."""
        return sorted(
            member.name
            for member in await self.members()
            if any(each.takes(member) for each in placements)
            and not (unless and unless.takes(member))
        )


def listed_members(obj: Json) -> set[str]:
    """Return the names in an object's `spec.placement.clusters`."""
    return {each["name"] for each in maps_in(dig(obj, "spec", "placement", "clusters"))}


def widened(live: Json, members: Collection[str]) -> Json:
    """Return a FederatedNamespace that also lists `members`, if it is implicit."""
    if not is_implicit(live) or (listed := listed_members(live)).issuperset(members):
        return live
    placement = live["spec"]["placement"] | _listing(listed.union(members))
    return live | {"spec": live["spec"] | {"placement": placement}}


def not_federated(namespace: str) -> str:
    return (
        f"namespace {namespace} is not federated, so nothing in it reaches a member; "
        f"run `kubefedctl federate namespace {namespace}`"
    )


def _implicit(address: Address, spec: Json) -> Json:
    metadata = {"annotations": {IMPLICIT_ANNOTATION: "true"}}
    return address.resource.manifest(address.key, metadata, spec=spec)


def _as_helm_creates(name: str) -> Json:
    """Return the spec for Helm's label, which a Namespace that exists already does not get."""
    template = {"metadata": {"labels": {"name": name}}}
    return {"template": template, "ignoreFields": ["/metadata/labels/name"]}


def _listing(members: Iterable[str]) -> Json:
    return {"clusters": [{"name": name} for name in sorted(members)]}


def _placements_by_namespace(built: Objects) -> dict[str, set[Placement]]:
    """Return the valid placements of the objects in each namespace."""
    distinct: dict[str, dict[bytes, Json]] = defaultdict(dict)
    for address, obj in built.items():
        choice = dig(obj, "metadata", "annotations", names.CHOICE_ANNOTATION)
        distinct[address.key.namespace][packed([obj["spec"].get("placement"), choice])] = obj
    return {
        name: {p for p in map(read_placement, objects.values()) if isinstance(p, Placement)}
        for name, objects in distinct.items()
        if name
    }


def _is_plain_built_in(declared: Json, placement: Json | None) -> bool:
    """Whether a FederatedNamespace only wraps a Namespace that every cluster has."""
    spec = declared["spec"]
    is_plain = "template" in spec and spec.get("placement") == placement
    return is_plain and Key.of(declared).name in names.BUILT_IN_NAMESPACES
