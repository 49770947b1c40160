"""What would change in members: after applying some files or, without any, from drift."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace

from kubefed_py.admin import stored
from kubefed_py.admin.member_access import MemberAccess
from kubefed_py.admin.plane import ControlPlane
from kubefed_py.admin.rehearsal import DryRunClient
from kubefed_py.admin.scenario import Edits
from kubefed_py.admin.visit import Question, Visit
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.model import check_namespace
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.tasks import for_each
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Key, dig
from kubefed_py.rules import ownership
from kubefed_py.rules.findings import Effect, Finding, Forecast
from kubefed_py.rules.plan import Plan
from kubefed_py.rules.readiness import why_read_only
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.removals import Guard
from kubefed_py.rules.world import Planned, World

_Object = tuple[FederatedType, Key]


@dataclass(frozen=True)
class DiffRequest:
    manifests: Manifests | None = None
    """Complaints are added to it."""
    namespace: str | None = None
    """For documents that name none. Without manifests, the only one to look at."""
    members: Collection[str] = ()
    member_contexts: Collection[str] | None = ()
    """`MEMBER=CONTEXT` pairs. None uses the controller's credentials for every member."""
    guard: Guard = Guard()  # noqa: RUF009 (frozen)
    show_secrets: bool = False


async def diff(plane: ControlPlane, request: DiffRequest) -> Forecast:
    """Writes nothing, to the host or to any member."""
    if request.namespace:
        check_namespace(request.namespace, "--namespace")
    before = await stored.control_plane(plane)
    edits = stored.read_edits(plane, before, request.manifests or Manifests(), request.namespace)
    sweeps = None if request.manifests else request.namespace or before.served_namespace
    return await _forecast(plane, request, before, edits, sweeps)


async def diff_join(
    plane: ControlPlane, member: str, context: str, labels: Mapping[str, str]
) -> Forecast:
    """What a cluster would face as a member with these labels, besides any that it has."""
    world = await stored.control_plane(plane)
    cluster = world.clusters.get(member) or CLUSTERS.manifest(plane.key(member))
    labelled = {
        **cluster["metadata"],
        "labels": {**cluster["metadata"].get("labels", {}), **labels},
    }
    joined = replace(world, clusters={**world.clusters, member: {**cluster, "metadata": labelled}})
    request = DiffRequest(members=[member], member_contexts=[f"{member}={context}"])
    edits = Edits(Manifests(), list(world.types))
    return await _forecast(plane, request, joined, edits, world.served_namespace)


async def _forecast(
    plane: ControlPlane, request: DiffRequest, before: World, edits: Edits, sweeps: str | None
) -> Forecast:
    """`sweeps` is as in `Question`."""
    result = Forecast()
    before = await stored.with_objects(plane, before, _extents(before, edits, sweeps))
    before = await stored.with_records(plane, before)
    after = edits.applied_to(before)
    result.notes += _remarks_on_members(before, edits)
    if request.member_contexts is None:
        access = MemberAccess(plane, after, {})
    else:
        access = MemberAccess.as_caller(plane, after, request.member_contexts)

    async with AsyncExitStack() as stack:
        members = after.members(request.members)
        clients, failures = await _connect(access, members, stack)
        change = _Change(before, edits, after, await _live_replicas(after, clients))
        asked = change.asked(members, result, everything=sweeps is not None)
        question = Question(
            plane, after, change.planned, sweeps, request.guard, request.show_secrets
        )

        async def visit(member: str) -> None:
            if restricted := why_read_only(after.clusters[member]):
                result.notes.append(f"{restricted[1]}; until then nothing is written there")
            try:
                if member in failures:
                    raise failures[member]
                await Visit(question, member, clients[member], result).run(asked[member])
            except KubeFedError as error:
                result.unreachable[member] = publishable(str(error))

        await asyncio.gather(*(visit(member) for member in members if asked[member]))
    return result


class _Change:
    """The plans before and after the edits."""

    def __init__(
        self, before: World, edits: Edits, after: World, live: dict[_Object, dict[str, int]]
    ) -> None:
        self._before, self._edits, self._after, self._live = before, edits, after, live
        self._types = {kind.name: kind for kind in after.types}
        self._plans = {
            (kind, key): after.plan(kind, key, live.get((kind, key)))
            for kind, objects in after.objects.items()
            for key in objects
        }

    def planned(self, type_name: str, copy_key: Key) -> Planned | None:
        kind = self._types.get(type_name)
        return self._plans.get((kind, kind.federated_key(copy_key))) if kind else None

    def asked(
        self, members: list[str], result: Forecast, *, everything: bool
    ) -> dict[str, dict[FederatedType, set[Key]]]:
        """The copies to check in each member: the input's, and those whose intent changes."""
        running = [kind for kind in self._after.types if not self._after.why_idle(kind)]
        asked: dict[str, dict[FederatedType, set[Key]]] = {
            member: {kind: set() for kind in running if everything} for member in members
        }
        for (kind, key), now in self._plans.items():
            concerned = members
            if not everything and (kind, key) not in self._edits.objects:
                was = self._plan_before(kind, key)
                # A new placement of its namespace may end a hold, or give it another cause.
                home = (self._after.namespace_type, Key(key.namespace, key.namespace))
                held = now.snapshot.held_in if home in self._edits.objects else ()
                concerned = [m for m in members if m in held or was.intent(m) != now.plan.intent(m)]
            if concerned or (kind, key) in self._edits.objects or key in self._edits.preferences:
                _complain(now, self._edits, result)
            for member in concerned if now.plan.fleet else ():
                asked[member].setdefault(kind, set()).add(kind.copy_key(key))
        return asked

    def _plan_before(self, kind: FederatedType, key: Key) -> Plan:
        if key not in self._before.objects.get(kind, {}):
            return Plan({})
        return self._before.plan(kind, key, self._live.get((kind, key))).plan


def _extents(world: World, edits: Edits, sweeps: str | None) -> Iterator[stored.Extent]:
    """The stored objects that the question may concern."""
    if sweeps is None:
        homes = {key.namespace for kind, key in edits.objects if kind.is_namespace}
        homes |= {""} if edits.clusters else set()
    else:
        homes = {sweeps}
    retyped = {kind.name for kind in edits.retyped}
    edited = {(kind.name, key.namespace) for kind, key in edits.objects}
    driven = {
        (document.obj["spec"]["targetKind"], key.namespace)
        for key, document in edits.preferences.items()
    }
    for kind in world.types:
        wanted = {home for home in homes if kind.federated.namespaced or not home}
        wanted |= {home for name, home in edited if name == kind.name}
        wanted |= {home for name, home in driven if name == kind.federated.kind}
        wanted |= {""} if kind.name in retyped else set()
        if kind.federated.namespaced or not world.served_namespace:
            yield from ((kind, home) for home in wanted)


def _remarks_on_members(before: World, edits: Edits) -> Iterator[str]:
    for name, document in edits.clusters.items():
        if name not in before.fleet:
            continue
        labels = document.obj["metadata"].get("labels") or {}
        if dropped := ", ".join(sorted(before.fleet[name].labels.keys() - labels.keys())):
            yield (
                f"{name} is taken to lose the labels {dropped}; "
                "`kubectl apply` keeps those that it did not set"
            )
        if document.obj.get("spec") not in (None, before.clusters[name].get("spec")):
            yield f"the spec of {name} differs from the host's; only its labels are previewed"


async def _connect(
    access: MemberAccess, members: list[str], stack: AsyncExitStack
) -> tuple[dict[str, DryRunClient], dict[str, KubeFedError]]:
    clients, failures = {}, {}

    async def connect(member: str) -> None:
        try:
            client = await stack.enter_async_context(DryRunClient(await access.connection(member)))
            await access.check_ready(member, client)
            clients[member] = client
        except KubeFedError as error:
            failures[member] = error

    await asyncio.gather(*map(connect, members))
    return clients, failures


async def _live_replicas(
    world: World, clients: dict[str, DryRunClient]
) -> dict[_Object, dict[str, int]]:
    """What runs now, for each workload that has a share to be decided without a stored one."""
    live: dict[_Object, dict[str, int]] = defaultdict(dict)

    async def read(wanted: tuple[FederatedType, Key, str]) -> None:
        kind, key, member = wanted
        with suppress(RequestError):  # the visit reports it
            copy = await clients[member].find(kind.target, key)
            replicas = dig(copy, "spec", "replicas") if copy and ownership.is_ours(copy) else 0
            live[kind, key][member] = replicas if isinstance(replicas, int) else 0

    await for_each(
        (
            (kind, key, member)
            for kind, objects in world.objects.items()
            for key in objects
            if (preference := world.preference(kind, key))
            for member in clients.keys() - (preference.shares or {}).keys()
        ),
        read,
    )
    return live


def _complain(planned: Planned, edits: Edits, result: Forecast) -> None:
    """What is wrong with a federated object as a whole. In a document, that is an error."""
    kind, key, plan = planned.kind, planned.snapshot.key, planned.plan
    document = edits.objects.get((kind, key))
    if plan.problem and document:
        edits.manifests.refuse(document, plan.problem.message)
    elif plan.problem:
        result.add(Finding(kind.federated.kind, key, Effect.HELD, (plan.problem.message,)))
    if warnings := tuple(map(publishable, (*plan.warnings, *planned.remarks))):
        result.add(Finding(kind.federated.kind, key, Effect.WARNED, warnings))
