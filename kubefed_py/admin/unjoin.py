"""`unjoin`: removing a member."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from kubefed_py.admin.pause import pause
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, server_url
from kubefed_py.api.holds import Tally
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.account import Account
from kubefed_py.controlplane.catalog import federated_objects
from kubefed_py.controlplane.contexts import account_of, identify
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.features.removals.guard import Removal, RemovalLimit, judge, judge_alone
from kubefed_py.features.removals.inspector import Inspector
from kubefed_py.fields import ownership
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ForbiddenError, NamespaceNotFoundError
from kubefed_py.kube.metadata import annotate, retry_on_conflict
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.data import CopyId, containers, is_container
from kubefed_py.plan.federated import FederatedObject
from kubefed_py.plan.intents import Remove
from kubefed_py.status.stamps import Stamp, stamp_key


async def unjoin(
    plane: ControlPlane,
    name: str,
    *,
    context: str | None = None,
    host_name: str | None = None,
    force: bool = False,
    delete_resources: bool = False,
) -> None:
    """Delete what `join` created. With `force`, go on when the member cannot be cleaned up."""
    try:
        name, context = await identify(plane, name, context)
    except KubeFedError:
        if not force:
            raise
    cluster = await plane.member(name)
    others = [each for each in await plane.stored(CLUSTERS) if each["metadata"]["name"] != name]
    placed = await _placed(plane, name)
    staying = {(kind.name, obj.copy_key): "" for kind, obj in placed}
    try:
        account = account_of(plane, name, cluster, host_name)
        connection = await plane.kubeconfig.connection(context or name)
        async with Client(connection, FIELD_MANAGER) as member:
            stamp, is_ours = await _find_stamp(plane, member, name)
            if delete_resources:
                if stamp and not is_ours:
                    raise KubeFedError("its copies are another member's or host's, so they stay")
                if not stamp and connection.server != server_url(cluster["spec"]["apiEndpoint"]):
                    raise KubeFedError(
                        "the context has another address, and no stamp to vouch for it"
                    )
                staying = await _delete_copies(plane, member, name)
            await _clean_member(plane, member, account, stamp if is_ours else None)
    except KubeFedError as error:
        if not force:
            raise KubeFedError(f"{name}: {error}; pass --force to unjoin it anyway") from None
        plane.report(f"{name}: its ServiceAccount and roles may remain: {error}")
    await _delete(plane, plane.client, "host", CLUSTERS, cluster)
    await delete_secret(plane, cluster, others)
    if not plane.dry_run:
        await for_each(placed, lambda each: _unrecord(plane, each[0], each[1].key, name))
    for kind, obj in placed:
        key = obj.copy_key
        if (why := staying.get((kind.name, key))) is not None:
            cause = f": {why}" if why else ""
            plane.report(f"{name}: {kind.target.kind} {key} stays behind{cause}")
    left = f"; {len(staying)} of its copies stay" if staying else ""
    plane.did(f"{name} unjoined{left if delete_resources else '; its copies stay in place'}")


async def delete_secret(plane: ControlPlane, cluster: Json, others: Iterable[Json]) -> None:
    """Delete a KubeFedCluster's Secret, if a `join` created it and no other member uses it."""
    name = dig(cluster, "spec", "secretRef", "name")
    if not name or any(dig(each, "spec", "secretRef", "name") == name for each in others):
        return
    if (secret := await plane.client.find(SECRETS, plane.key(name))) is None:
        return
    by_kubefed = secret["metadata"].get("generateName") == f"{cluster['metadata']['name']}-"
    if by_kubefed or dig(secret, "metadata", "annotations", names.JOINED_ANNOTATION):
        await _delete(plane, plane.client, "host", SECRETS, secret)
    else:
        plane.report(f"host: Secret {Key.of(secret)} stays, since `join` did not create it")


async def _find_stamp(plane: ControlPlane, member: Client, name: str) -> tuple[Json | None, bool]:
    """Return the member's stamp, and whether it names this host and this member."""
    scope = (await plane.config()).scope
    ours = Stamp(await plane.identity(), name)
    try:
        stamp = await member.find(CONFIG_MAPS, stamp_key(scope, plane.namespace))
    except ForbiddenError:
        stamp = None
    return stamp, stamp is not None and Stamp.read(stamp) == ours


async def _placed(plane: ControlPlane, name: str) -> list[tuple[FederatedType, FederatedObject]]:
    """Return the objects that are recorded in the member, or whose removal from it is held."""
    stored = federated_objects(plane)
    return [(k, obj) async for k, obj in stored if name in obj.recorded or name in obj.held_in]


async def _delete_copies(plane: ControlPlane, member: Client, name: str) -> dict[CopyId, str]:
    """Delete the copies with which nothing would be lost. Return why each of the others stays."""
    await pause(plane, name)  # or the controller would put each one back
    copies: dict[CopyId, tuple[Removal, Json]] = {}
    staying = {}
    for kind, obj in await _placed(plane, name):
        key = obj.copy_key
        copy = await member.find(kind.target, key)
        on_host = await plane.client.find(NAMESPACES, key) if kind.is_namespace else None
        if copy is None or not ownership.is_ours(copy):
            continue
        if obj.orphans or name in obj.kept:
            staying[kind.name, key] = "it is marked to stay"
        elif name not in obj.recorded:
            staying[kind.name, key] = "this host has no record of placing it"
        elif dig(on_host, "metadata", "uid") != copy["metadata"]["uid"]:
            removal = Removal(kind.target, key, deleted=True, disposable=obj.disposable)
            copies[removal.id] = replace(removal, approval=obj.approvals.get(name)), copy
    inspector = Inspector(member)
    intents = dict.fromkeys(copies, Remove(""))
    described = []
    for removal, copy in copies.values():
        found = await inspector.contents(
            removal.target, removal.key, copy["metadata"]["uid"], intents
        )
        if found.failure:
            raise KubeFedError(found.failure)
        described.append(removal.with_contents(found, intents))
    # The flag asks for them all, so their number is no mistake.
    delayed = judge(described, RemovalLimit(max_removals=0), Tally()).delayed
    for removal in sorted(described, key=lambda each: is_container(each.target)):
        if (outcome := delayed.get(removal.id)) and outcome.held:
            staying[removal.id] = outcome.held.message
        elif not staying.keys().isdisjoint(removal.after):
            staying[removal.id] = "it holds a copy that stays"
        else:
            await _delete(plane, member, name, removal.target, copies[removal.id][1])
            staying = {c: why for c, why in staying.items() if removal.id not in containers(c)}
    return staying


async def _unrecord(plane: ControlPlane, kind: FederatedType, key: Key, member: str) -> None:
    """Take the member off an object's record, so that a later join finds its copy unrecorded."""

    async def write(stored: Json) -> None:
        obj = FederatedObject.read(kind, stored)
        if member in obj.recorded:
            rest = {names.MEMBERS_ANNOTATION: ",".join(sorted(obj.recorded - {member}))}
            await annotate(plane.client, kind.federated, key, obj.resource_version, rest)

    with suppress(NamespaceNotFoundError):  # it has outlived its namespace, and cannot be changed
        await retry_on_conflict(plane.client, kind.federated, key, write)


async def _clean_member(
    plane: ControlPlane, member: Client, account: Account, stamp: Json | None
) -> None:
    """Delete the account, the stamp, and the namespace if `join` made it and nothing is in it."""
    parts = account.parts((await plane.config()).scope)
    if await member.find(SERVICE_ACCOUNTS, account.key) is None:
        plane.report(
            f"warning: {account.member} has no ServiceAccount {account.key}; if --cluster-context "
            "or --host-cluster-name differed at `join`, the account remains"
        )
    for resource, wanted in reversed(parts):
        if found := await member.find(resource, Key.of(wanted)):
            await _delete(plane, member, account.member, resource, found)
    if stamp:  # after the account, or the controller would stamp it again
        await _delete(plane, member, account.member, CONFIG_MAPS, stamp)
    namespace = await member.find(NAMESPACES, Key("", plane.namespace))
    if namespace is None or not account.made(namespace):
        return
    own = {(resource.name, Key.of(obj)) for resource, obj in parts}
    own.add((CONFIG_MAPS.name, plane.key(names.STAMP_NAME)))
    inside = await Inspector(member).in_namespace(plane.namespace, {}, own)
    if why := judge_alone(Removal(NAMESPACES, Key.of(namespace), inside, deleted=True)):
        plane.report(f"{account.member}: Namespace {plane.namespace} stays, since {why}")
    else:
        await _delete(plane, member, account.member, NAMESPACES, namespace)


async def _delete(
    plane: ControlPlane, client: Client, cluster: str, resource: Resource, obj: Json
) -> None:
    if not plane.dry_run:
        await client.delete(resource, Key.of(obj), preconditions={"uid": obj["metadata"]["uid"]})
    plane.did(f"{cluster}: {resource.kind} {Key.of(obj)} deleted")
