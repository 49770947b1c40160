"""Removing a member."""

from collections.abc import Iterable
from dataclasses import replace

from kubefed_py.admin.account import Account
from kubefed_py.admin.brakes import pause
from kubefed_py.admin.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.admin.stored import federated_objects
from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, server_url
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.tasks import for_each
from kubefed_py.members.inspector import Inspector
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import ownership
from kubefed_py.rules.contents import CopyId, containers, is_container
from kubefed_py.rules.plan import Remove
from kubefed_py.rules.removals import Guard, Removal, Tally, judge, judge_alone
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.stamps import Stamp, stamp_key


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
    cluster = await plane.member(name)
    others = [each for each in await plane.stored(CLUSTERS) if each["metadata"]["name"] != name]
    placed = await _placed(plane, name)
    staying = {(kind.name, kind.copy_key(obj.key)): "" for kind, obj in placed}
    host_name = host_name or Account.host_of(cluster) or plane.context
    try:
        account = Account(name, host_name, plane.namespace)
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
        await for_each(placed, lambda each: _forget(plane, each[0], each[1].key, name))
    for kind, obj in placed:
        key = kind.copy_key(obj.key)
        if (why := staying.get((kind.name, key))) is not None:
            plane.report(f"{name}: {kind.target.kind} {key} stays behind{why and f': {why}'}")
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
    """The member's stamp, and whether it names this host and this member."""
    scope = (await plane.config()).scope
    config = await plane.client.get(CONFIGS, plane.key(names.CONFIG_NAME))
    try:
        stamp = await member.find(CONFIG_MAPS, stamp_key(scope, plane.namespace))
    except ApiError as error:
        if error.code != 403:
            raise
        stamp = None
    return stamp, stamp is not None and Stamp.read(stamp) == (config["metadata"]["uid"], name)


async def _placed(plane: ControlPlane, name: str) -> list[tuple[FederatedType, Snapshot]]:
    stored = federated_objects(plane)
    return [(k, obj) async for k, obj in stored if name in obj.recorded or name in obj.held_in]


async def _delete_copies(plane: ControlPlane, member: Client, name: str) -> dict[CopyId, str]:
    """Delete the copies with which nothing would be lost. Return why each of the others stays."""
    await pause(plane, name)  # or the controller would put each one back
    copies: dict[CopyId, tuple[Removal, Json]] = {}
    staying = {}
    for kind, obj in await _placed(plane, name):
        key = kind.copy_key(obj.key)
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
    inspector, intents = Inspector(member), dict.fromkeys(copies, Remove(""))
    described = []
    for removal, copy in copies.values():
        found = await inspector.contents(
            removal.target, removal.key, copy["metadata"]["uid"], intents
        )
        if found.failure:
            raise KubeFedError(found.failure)
        described.append(removal.with_contents(found, intents))
    # The flag asks for them all, so their number is no slip.
    delayed = judge(described, Guard(max_removals=0), Tally()).delayed
    for removal in sorted(described, key=lambda each: is_container(each.target)):
        if (outcome := delayed.get(removal.id)) and outcome.held:
            staying[removal.id] = outcome.held.message
        elif not staying.keys().isdisjoint(removal.after):
            staying[removal.id] = "it holds a copy that stays"
        else:
            await _delete(plane, member, name, removal.target, copies[removal.id][1])
            staying = {c: why for c, why in staying.items() if removal.id not in containers(c)}
    return staying


async def _forget(plane: ControlPlane, kind: FederatedType, key: Key, member: str) -> None:
    """Take the member off an object's record, so that a later join finds its copy unrecorded."""
    while stored := await plane.client.find(kind.federated, key):
        obj = Snapshot.read(kind, stored)
        if member not in obj.recorded:
            return
        rest = {names.MEMBERS_ANNOTATION: ",".join(sorted(obj.recorded - {member}))}
        locked = {"annotations": rest, "resourceVersion": obj.resource_version}
        try:
            await plane.client.patch(kind.federated, key, {"metadata": locked})
            return
        except ApiError as error:
            if error.code not in (404, 409):
                raise


async def _clean_member(
    plane: ControlPlane, member: Client, account: Account, stamp: Json | None
) -> None:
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
