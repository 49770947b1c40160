"""`diff`: what would change in members, after applying some files or, without any, from drift."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kubefed_py.api.cluster import CLUSTERS, with_values
from kubefed_py.api.model import check_namespace, field_path, lost_field
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.features.removals.guard import RemovalLimit
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.fields import ownership
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.tasks import for_each
from kubefed_py.manifests.reader import Manifests
from kubefed_py.members.writer import why_unwritable
from kubefed_py.objects import Json, Key, dig
from kubefed_py.preview import stored
from kubefed_py.preview.findings import DiffFinding, DiffResult, Effect
from kubefed_py.preview.host_schemas import refuse_dropped
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.preview.member_diff import DryRunClient, MemberDiff
from kubefed_py.preview.scenario import Edits, Expansion, PlanDiff
from kubefed_py.preview.snapshot import HostSnapshot, ObjectId, Planned, TypeInNamespace
from kubefed_py.preview.sources import with_sources
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import why_read_only


@dataclass(frozen=True)
class DiffRequest:
    """The arguments of `diff`."""

    manifests: Manifests | None = None
    """The files to apply, to which their errors are added. With none, drift is shown."""
    namespace: str | None = None
    """For documents that name none. Without manifests, the only one to look at."""
    members: Collection[str] = ()
    member_contexts: Collection[str] | None = ()
    """`MEMBER=CONTEXT` pairs. None uses the controller's credentials for every member."""
    guard: RemovalLimit = RemovalLimit()  # noqa: RUF009 (frozen)
    show_secrets: bool = False
    expansion: Expansion = field(default_factory=Expansion)
    """What the builds of the input's deliveries prune and take over."""


async def diff(plane: ControlPlane, request: DiffRequest) -> DiffResult:
    """Return what would change in members. It writes nothing, to the host or to any member."""
    if request.namespace:
        check_namespace(request.namespace, "--namespace")
    before = await stored.control_plane(plane)
    manifests = request.manifests or Manifests()
    # First, so that an object which the input also gives by hand counts as given.
    whole = replace(manifests, documents=[*request.expansion.pruned, *manifests.documents])
    edits = Edits.read(whole, before, lambda: request.namespace or plane.default_namespace)
    await refuse_dropped(plane.client, edits)
    drift_in = None if request.manifests else request.namespace or before.served_namespace
    return await _diff(plane, request, before, edits, drift_in)


async def diff_join(
    plane: ControlPlane, member: str, context: str, labels: Mapping[str, str], values: Json
) -> DiffResult:
    """Return what would change in a cluster if it joined, with these labels and values added."""
    snapshot = await stored.control_plane(plane)
    cluster = snapshot.clusters.get(member) or CLUSTERS.manifest(plane.key(member))
    labels = {**cluster["metadata"].get("labels", {}), **labels}
    spec = cluster.get("spec") or {}
    spec = {**spec, "values": with_values(spec.get("values"), values)}
    cluster = {**cluster, "metadata": {**cluster["metadata"], "labels": labels}, "spec": spec}
    joined = replace(snapshot, clusters={**snapshot.clusters, member: cluster})
    request = DiffRequest(members=[member], member_contexts=[f"{member}={context}"])
    edits = Edits(Manifests(), list(snapshot.types))
    return await _diff(plane, request, joined, edits, snapshot.served_namespace)


async def _diff(
    plane: ControlPlane,
    request: DiffRequest,
    before: HostSnapshot,
    edits: Edits,
    drift_in: str | None,
) -> DiffResult:
    """Read the host, plan before and after the edits, and dry-run in each affected member.

    `drift_in` is as in `MemberDiff`.
    """
    result = DiffResult(notes=list(request.expansion.notes))
    for finding in request.expansion.findings:
        result.add(finding)
    lists = _lists_to_read(before, edits, drift_in)
    before = await stored.with_objects(plane, before, lists, edits)
    before = await with_sources(plane, await stored.with_rollouts(plane, before))
    after = _with_strategies(edits.applied_to(before), request.expansion.strategies)
    after = await with_sources(plane, after)
    result.notes += [*_notes_on_members(before, edits), *_notes_on_charts(before, after, edits)]
    if request.member_contexts is None:
        access = MemberAccess(plane, after, {})
    else:
        access = MemberAccess.as_caller(plane, after, request.member_contexts)

    async with AsyncExitStack() as stack:
        members = after.members(request.members)
        clients, failures = await _connect(access, members, stack)
        live = await _live_replicas(after, clients)
        plans = PlanDiff(before, edits, after, live, request.expansion.ended_undos)
        running = [kind for kind in after.types if not after.why_idle(kind)]
        # For drift, a type with no federated object may still have orphaned copies.
        types = [] if drift_in is None else running
        to_check: dict[str, dict[FederatedType, set[Key]]] = {
            member: {kind: set() for kind in types} for member in members
        }
        for (kind, key), planned in plans.plans.items():
            affected = plans.affected(planned, members) if drift_in is None else members
            if affected or (kind, key) in edits.objects or key in edits.preferences:
                _report_errors(planned, edits, result)
            if planned.plan.fleet:
                for member in affected:
                    to_check[member].setdefault(kind, set()).add(planned.obj.copy_key)
        of_member = partial(
            MemberDiff, plane.client, plans, drift_in, request.guard, request.show_secrets
        )

        async def diff_member(member: str) -> None:
            if read_only := why_read_only(after.clusters[member]):
                result.notes.append(f"{read_only[1]}; until then nothing is written there")
            if member in failures:
                result.unreachable[member] = publishable(str(failures[member]))
                return
            try:
                await of_member(member, clients[member], result).run(to_check[member])
            except KubeFedError as error:
                result.unreachable[member] = publishable(str(error))

        await asyncio.gather(*(diff_member(member) for member in members if to_check[member]))
    return result


def _with_strategies(
    snapshot: HostSnapshot, strategies: Mapping[Key, RolloutSpec | None]
) -> HostSnapshot:
    """Return the snapshot with these waves for the FleetRollouts with these keys."""
    rollouts = dict(snapshot.rollouts)
    for key, strategy in strategies.items():
        rollout = rollouts.get(key) or RolloutSnapshot(key)
        progress = rollout.status.model_copy(update={"strategy": strategy})
        rollouts[key] = replace(rollout, status=progress)
    return replace(snapshot, rollouts=rollouts)


def _lists_to_read(
    snapshot: HostSnapshot, edits: Edits, drift_in: str | None
) -> Iterator[TypeInNamespace]:
    """Yield the types and namespaces whose stored objects the diff may concern."""
    if drift_in is None:
        namespaces = {key.namespace for kind, key in edits.objects if kind.is_namespace}
        if edits.clusters:
            namespaces.add("")
    else:
        namespaces = {drift_in}
    retyped = {kind.name for kind in edits.retyped}
    edited = {(kind.name, ns) for kind, ns in edits.lists() | edits.driven_lists(snapshot)}
    edited |= {(type_name, key.namespace) for type_name, key in edits.sources}
    for kind in snapshot.types:
        wanted = {ns for ns in namespaces if kind.federated.namespaced or not ns}
        wanted |= {ns for name, ns in edited if name == kind.name}
        if kind.is_namespace:  # also for a type that only the input has
            wanted |= {ns for each, ns in edits.lists() if each.target.namespaced}
        if kind.name in retyped:
            wanted.add("")
        if kind.federated.namespaced or not snapshot.served_namespace:
            yield from ((kind, ns) for ns in wanted)


def _notes_on_members(before: HostSnapshot, edits: Edits) -> Iterator[str]:
    """Yield where applying the input's KubeFedClusters may differ from what is previewed."""
    for name, document in edits.clusters.items():
        if name not in before.fleet:
            continue
        labels = document.obj["metadata"].get("labels") or {}
        if dropped := ", ".join(sorted(before.fleet[name].labels.keys() - labels.keys())):
            yield (
                f"{name} is taken to lose the labels {dropped}; "
                "`kubectl apply` keeps those that it did not set"
            )
        spec, known = document.obj.get("spec"), before.clusters[name].get("spec") or {}
        if not isinstance(spec, dict):
            continue
        if lost := lost_field(known.get("values"), spec.get("values") or {}):
            yield (
                f"{name} is taken to lose the value {field_path(lost)}, and any other that the "
                "file lacks; `kubectl apply` keeps those that it did not set"
            )
        if spec.keys() != {"values"} and spec | {"values": None} != known | {"values": None}:
            yield (
                f"the spec of {name} differs from the host's; "
                "only its labels and values are previewed"
            )


def _notes_on_charts(before: HostSnapshot, after: HostSnapshot, edits: Edits) -> Iterator[str]:
    """Yield a note if members change, and the host has charts that the input does not render."""
    unrendered = {
        key.namespace or key.name
        for kind, objects in before.objects.items()
        for key, obj in objects.items()
        if dig(obj, "spec", "renderedFor") and (kind, key) not in edits.objects
    }
    if unrendered and before.fleet != after.fleet:
        yield (
            f"the charts of {some_of(sorted(unrendered))} are not rendered for the edited members, "
            "so more may change; add their FleetHelmReleases with -f"
        )


async def _connect(
    access: MemberAccess, members: list[str], stack: AsyncExitStack
) -> tuple[dict[str, DryRunClient], dict[str, KubeFedError]]:
    """Return a client for each member that is ready, and the error of each other."""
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
    snapshot: HostSnapshot, clients: dict[str, DryRunClient]
) -> dict[ObjectId, dict[str, int]]:
    """Return the replicas that scheduled workloads run in members with no stored share."""
    live: dict[ObjectId, dict[str, int]] = defaultdict(dict)
    adopts = snapshot.config.sync_controller.adopts

    async def read(wanted: tuple[FederatedType, Key, str]) -> None:
        kind, key, member = wanted
        with suppress(RequestError):  # the member's diff reports it
            copy = await clients[member].find(kind.target, key)
            counts = copy and (ownership.is_ours(copy) or not why_unwritable(copy, adopts=adopts))
            replicas = dig(copy, "spec", "replicas") if counts else 0
            live[kind, key][member] = replicas if isinstance(replicas, int) else 0

    await for_each(
        (
            (kind, key, member)
            for kind, objects in snapshot.objects.items()
            for key in objects
            if (preference := snapshot.preference(kind, key))
            for member in clients.keys() - (preference.shares or {}).keys()
        ),
        read,
    )
    return live


def _report_errors(planned: Planned, edits: Edits, result: DiffResult) -> None:
    """Report what is wrong with a federated object as a whole. In the input, it is an error."""
    kind, key, shown = planned.kind, planned.obj.key, planned.obj.real_key
    plan = planned.plan.wanted
    document = edits.objects.get((kind, key))
    if plan.failure and document:
        edits.manifests.refuse(document, plan.failure.problem)
    elif plan.failure:
        result.add(DiffFinding(kind.federated.kind, shown, Effect.HELD, (plan.failure.message,)))
    if warnings := tuple(publishable(each.message) for each in planned.warnings):
        result.add(DiffFinding(kind.federated.kind, shown, Effect.WARNED, warnings))
