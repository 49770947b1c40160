"""The FederatedNamespaces that a build's objects need, and that the build does not declare."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from kubefed_py.api import names
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.models import ADOPTED_ANNOTATION, FORMER_OWNER_ANNOTATION
from kubefed_py.errors import some_of
from kubefed_py.federate.wrapping import everywhere
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.federated import read_placement
from kubefed_py.plan.placement import Member, Placement


@dataclass
class NamespaceNeeds:
    """What a run does about the namespaces of its objects."""

    built: Objects
    """The build, with the FederatedNamespace of a chart's release, and without shared ones."""
    shared: Objects = field(default_factory=dict)
    """To create, for nobody to own: those of namespaces that every cluster has."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NamespacePlanner:
    """Works out a build's `NamespaceNeeds`, for a run and for the previews. It only reads."""

    client: Client
    types: Collection[FederatedType]
    system_namespace: str
    members: Callable[[], Awaitable[Iterable[Member]]]

    async def plan(
        self, built: Objects, placement: Json | None, release: Objects | None = None
    ) -> NamespaceNeeds:
        """`release` has the FederatedNamespace that a chart's release is to get, if it has none."""
        needs = NamespaceNeeds(dict(built))
        kind = next((each for each in self.types if each.is_namespace), None)
        if kind is None:
            return needs
        for name in sorted({address.key.namespace for address in built} - {""}):
            address = Address(kind.federated, Key(name, name))
            declared = built.get(address)
            if declared and not _is_plain_built_in(declared, placement):
                continue
            with suppress(ForbiddenError):  # then it is for an admin to look after
                live = await self.client.find(*address)
                if declared and live and ownership.owner_of(live) == ownership.owner_of(declared):
                    continue  # it limits the namespace already, which may be relied on
                needs.built.pop(address, None)
                await self._add(needs, address, live, placement, (release or {}).get(address))
        return needs

    async def _add(
        self,
        needs: NamespaceNeeds,
        address: Address,
        live: Json | None,
        placement: Json | None,
        release: Json | None,
    ) -> None:
        name = address.key.name
        is_reserved = name in (*names.BUILT_IN_NAMESPACES, self.system_namespace)
        if release and not is_reserved and is_for_release(release, live):
            annotations = release["metadata"].setdefault("annotations", {})
            annotations[ADOPTED_ANNOTATION] = "true"  # it is never pruned, and never disposable
            needs.built = {address: release} | needs.built
        elif live:
            if placement and (left_out := await self._left_out(live, placement)):
                needs.warnings.append(
                    f"{address} is not placed on {some_of(left_out)}, so nothing in that "
                    "namespace goes there; widen its placement"
                )
        elif name in names.BUILT_IN_NAMESPACES and name != self.system_namespace:
            spec = {"placement": everywhere()}
            needs.shared[address] = address.resource.manifest(address.key, spec=spec)
        else:
            needs.warnings.append(not_federated(name))

    async def _left_out(self, live: Json, placement: Json) -> list[str]:
        """Return the members that `placement` takes, and the FederatedNamespace does not."""
        limit, wanted = read_placement(live), read_placement({"spec": {"placement": placement}})
        if not (isinstance(limit, Placement) and isinstance(wanted, Placement)) or limit == wanted:
            return []
        members = await self.members()
        return sorted(each.name for each in members if wanted.takes(each) and not limit.takes(each))


def _is_plain_built_in(declared: Json, placement: Json | None) -> bool:
    """Whether a FederatedNamespace only wraps a Namespace that every cluster has."""
    spec = declared["spec"]
    is_plain = "template" in spec and spec.get("placement") == placement
    return is_plain and Key.of(declared).name in names.BUILT_IN_NAMESPACES


def is_for_release(built: Json, live: Json | None) -> bool:
    """Whether a release may have the FederatedNamespace: it is missing, or nobody else's."""
    owner = ownership.owner_of(built)
    if live is None or ownership.owner_of(live):
        return live is None or ownership.owner_of(live) == owner
    former = dig(live, "metadata", "annotations", FORMER_OWNER_ANNOTATION)
    return bool(owner and former == owner.stored) and not ownership.would_move(built, live)


def not_federated(namespace: str) -> str:
    return (
        f"namespace {namespace} is not federated, so nothing in it reaches a member; "
        f"run `kubefedctl federate namespace {namespace}`"
    )
