"""Enabling the kinds of a build that the host does not federate yet."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, ClusterSpec
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controllers.host import Host
from kubefed_py.controlplane.enabling import Enabling, EnablingPlanner
from kubefed_py.controlplane.targets import Members, TargetFinder, definitions_in
from kubefed_py.delivery.apply.compiling import NotEnabledError
from kubefed_py.delivery.models import NotYetError, RunReason, failing_as
from kubefed_py.errors import KubeFedError
from kubefed_py.federate.offline_types import WrappedKind, kinds_lacking
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.errors import AlreadyExistsError
from kubefed_py.kube.reviews import may
from kubefed_py.kube.tasks import poll
from kubefed_py.members.access import connection_to
from kubefed_py.objects import Json, Key, dig
from kubefed_py.status.cluster import is_ready

PENDING_FIELD = "pendingTypes"
"""Where status names the types that a run has begun to enable."""
_START_TIMEOUT = 30


async def may_enable(client: Client, system_namespace: str, account: Key | None = None) -> bool:
    """Whether a ServiceAccount, or else the client, may create CRDs and FederatedTypeConfigs."""
    for resource, namespace in ((CRDS, ""), (TYPE_CONFIGS, system_namespace)):
        if not await may(client, account, "create", resource, Key(namespace, "")):
            return False
    return True


async def member_connection(host: Host, member: str) -> Connection:
    """Return the connection to a member. Raises KubeFedError, also if it is not ready."""
    cluster = await host.client.get(CLUSTERS, Key(host.system_namespace, member))
    if not is_ready(cluster.get("status") or {}):
        raise KubeFedError("it is not ready")
    spec = ClusterSpec.parse(cluster.get("spec"))
    secret = await host.client.find(SECRETS, Key(host.system_namespace, spec.secret_ref.name))
    return connection_to(spec, secret and (secret.get("data") or {}), host.allowed_plugins)


async def plan_types(
    client: Client,
    configs: Collection[Json],
    members: Callable[[], Awaitable[Members]],
    objects: Sequence[Json],
    missing: Collection[WrappedKind],
    pending: Collection[str] = (),
) -> list[Enabling]:
    """Return what enabling the `missing` kinds of a build takes. Nothing is written.

    Raises KubeFedError if one is unknown, or if someone has disabled it. The `pending` types
    have a CRD only because a run was cut short.
    """
    stored = {Key.of(config).name for config in configs}
    served = await discover(client)
    finder = TargetFinder(client, served, definitions_in(objects), members)
    planner = EnablingPlanner(client, _valid(configs), served)
    disabled = []
    for each in missing:
        target = await finder.find(each.name, each.version)
        name = target.resource.name
        if target.resource.kind != each.kind:
            raise InvalidError(f"{each.kind} is no kind of {name}; write {target.resource.kind}")
        # `disable` deletes the FederatedTypeConfig, and leaves the CRD.
        if name in stored or ((await planner.add(target)).has_crd and name not in pending):
            disabled.append(each)
    if disabled:
        raise NotEnabledError(disabled, "disabled on the host")
    return list(planner.planned.values())


@dataclass(frozen=True)
class TypeEnabler:
    """Enables kinds as a delivery's account. Every method raises StepError."""

    host: Host
    client: Client
    """Acts as the account."""
    pending: Collection[str]
    """The types that an earlier run began to enable."""

    async def plan(self, types: Collection[FederatedType], objects: list[Json]) -> list[Enabling]:
        """Return the types that the objects need besides `types`, if the account may enable any."""
        host = self.host
        if not (missing := kinds_lacking(types, objects)):
            return []
        with failing_as(RunReason.RECONCILIATION_FAILED):
            if not await may_enable(self.client, host.system_namespace):
                return []
            configs = await host.client.items(TYPE_CONFIGS, host.system_namespace)
            current = [each for each in _valid(configs) if each.propagates]
            if len(kinds_lacking(current, objects)) < len(missing):
                raise NotYetError(RunReason.PROGRESSING, "waiting for types that are new")
            members = self._members
            return await plan_types(self.client, configs, members, objects, missing, self.pending)

    async def enable(self, planned: Sequence[Enabling]) -> None:
        """Create the types, and give them time to start. Nothing that exists is changed."""
        keys = []
        for dry_run in (True, False):
            for kind, crd, has_crd in planned:
                config = kind.manifest(self.host.system_namespace)
                # If another run was faster, the next one finds what it has made.
                with (
                    failing_as(RunReason.RECONCILIATION_FAILED, f"cannot enable {kind.name}: "),
                    suppress(AlreadyExistsError),
                ):
                    if not has_crd:
                        await self.client.create(CRDS, crd, dry_run=dry_run)
                    await self.client.create(TYPE_CONFIGS, config, dry_run=dry_run)
                    keys += [] if dry_run else [Key.of(config)]

        async def have_started() -> bool:
            configs = await self.host.client.items(TYPE_CONFIGS, self.host.system_namespace)
            ours = (each for each in configs if Key.of(each) in keys)
            return all(dig(each, "status", "propagationController") == "Running" for each in ours)

        with suppress(TimeoutError, KubeFedError):  # a type's status says why it does not run
            await poll(have_started, _START_TIMEOUT)

    async def _members(self) -> Members:
        host = self.host
        clusters = await host.client.items(CLUSTERS, host.system_namespace)
        return Members(clusters, partial(member_connection, host))


def names_of(planned: Iterable[Enabling]) -> str:
    """Return the types for a message, with the group of any that did not get the usual one."""
    return ", ".join(
        kind.name
        if kind.federated.group == names.TYPES_GROUP
        else f"{kind.name} as {kind.federated.name}"
        for kind, _, _ in planned
    )


def _valid(configs: Iterable[Json]) -> list[FederatedType]:
    types = []
    for config in configs:
        with suppress(InvalidError):
            types.append(FederatedType.read(config))
    return types
