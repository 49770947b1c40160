"""Preparing a host for KubeFed, so that starting it changes nothing in members.

What members hold decides, not status: each update that KubeFed would send is tried as a dry run.
"""

import asyncio
import base64
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from kubefed_py.admin.detach import check_controller_stopped
from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.target_names import real_name
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.catalog import Catalog
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, ConflictError, InvalidObjectError, TypeNotServedError
from kubefed_py.kube.tasks import for_each
from kubefed_py.migration import downgrade, kubefed
from kubefed_py.migration.downgrade import DowngradeError
from kubefed_py.objects import Json, Key, Resource, dig, version_of
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.namespaces import gives_only_placement
from kubefed_py.plan.patching import Operation
from kubefed_py.preview import stored
from kubefed_py.preview.difference import differences
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.preview.snapshot import HostSnapshot, ObjectId, Planned
from kubefed_py.redact import publishable
from kubefed_py.status.cluster import why_read_only
from kubefed_py.status.observed import observe
from kubefed_py.status.stamps import is_paused

_ATTEMPTS = 4
_UNMANAGE = f"label the copy {names.MANAGED_LABEL}=false"
_NOT_SECRET = ("metadata.labels", "metadata.ownerReferences")


class _Rewrite(NamedTuple):
    """What one federated object becomes."""

    spec: Json
    version: Json | None = None
    """The status of its PropagatedVersion."""
    preference: Json | None = None
    """The spec of its preference, if that changes."""


async def migrate_back(plane: ControlPlane) -> None:
    """Rewrite the host's objects for KubeFed. If any stands in the way, raise and write nothing."""
    catalog = await Catalog.load(plane)
    host = await stored.control_plane(plane, catalog)
    if not plane.dry_run:
        await check_controller_stopped(plane)
    kinds = [k for k in host.types if k.federated.namespaced or not host.served_namespace]
    host = await stored.with_objects(plane, host, [(kind, "") for kind in kinds])
    async with AsyncExitStack() as stack:
        preflight = _Preflight(plane, host)
        await preflight.check_host(catalog)
        await asyncio.gather(*(preflight.read_member(name, stack) for name in host.fleet))
        # Without every member's copies, no object can be judged.
        if preflight.clients.keys() == host.fleet.keys():
            await preflight.check_objects()
    if preflight.blockers:
        listed = "".join(f"\n  {publishable(each)}" for each in sorted(preflight.blockers))
        raise KubeFedError(f"nothing was changed, since KubeFed cannot take over yet:{listed}")

    for (kind, key), rewrite in sorted(preflight.rewrites.items(), key=lambda each: each[0][1]):
        # First, so that a rerun after a failure still knows the copies for current.
        await _write_version(plane, kind, host.objects[kind][key], rewrite, preflight.versions)
        await _write_object(plane, kind, host.objects[kind][key], rewrite.spec)
        if rewrite.preference:
            await _write_preference(plane, key, rewrite.preference)
    await _clear_preference_statuses(plane, host)
    await _delete_rollouts(plane, host, catalog)


@dataclass
class _Preflight:
    """Reads the host and the members, and finds each object's rewrite or why there is none."""

    plane: ControlPlane
    host: HostSnapshot
    clients: dict[str, Client] = field(default_factory=dict)
    copies: dict[ObjectId, dict[str, Json]] = field(default_factory=lambda: defaultdict(dict))
    versions: dict[Key, Json] = field(default_factory=dict)
    rewrites: dict[ObjectId, _Rewrite] = field(default_factory=dict)
    blockers: list[str] = field(default_factory=list)

    async def check_host(self, catalog: Catalog) -> None:
        """Read the PropagatedVersions, and look for what KubeFed lacks or would not honour."""
        client = self.plane.client
        namespace = self.host.served_namespace
        if is_paused(await self.plane.find_config()):
            self.blockers.append("the fleet is paused, and KubeFed is not; run `kubefedctl resume`")
        for resource in catalog.fleet_resources():
            if resource != ROLLOUTS and (resource.namespaced or not namespace):
                found = await client.items(resource, namespace)
                self.blockers += map(_unknown_to_kubefed, found)
        served = {each.resource.name for each in catalog.served}
        for resource in {_versions(kind) for kind, found in self.host.objects.items() if found}:
            if resource.name in served:
                self.versions |= {Key.of(v): v for v in await client.items(resource, namespace)}
            else:
                self.blockers.append(f"KubeFed needs its CRD {resource.name}; create it again")

    async def read_member(self, name: str, stack: AsyncExitStack) -> None:
        """Read a member's copies, with the stored credentials, since KubeFed will use those."""
        access = MemberAccess(self.plane, self.host, {})
        cluster = self.host.clusters[name]
        secret = self.plane.key(dig(cluster, "spec", "secretRef", "name"))
        blockers = list(_member_blockers(cluster, await self.plane.client.find(SECRETS, secret)))
        try:
            client = Client(await access.connection(name), names.KUBEFED_FIELD_MANAGER)
            await stack.enter_async_context(client)
            await access.check_ready(name, client)
            for kind in self.host.objects:
                if not self.host.why_idle(kind):
                    await self._read_copies(name, client, kind)
            self.clients[name] = client
        except KubeFedError as error:
            cure = f"mend it, or run `kubefedctl unjoin {name} --force`"
            blockers.append(f"cannot be checked: {error}; {cure}")
        self.blockers += [f"KubeFedCluster {name}: {each}" for each in blockers]

    async def _read_copies(self, member: str, client: Client, kind: FederatedType) -> None:
        label = f"{names.MANAGED_LABEL}=true"
        try:
            found = await client.items(kind.target, self.host.served_namespace, label)
        except TypeNotServedError:
            # It would wait for that list for ever, and write the type to no member.
            cure = f"install it there, or run `kubefedctl disable {kind.name}`"
            self.blockers.append(f"KubeFedCluster {member}: KubeFed needs {kind.name}; {cure}")
            return
        for copy in found:
            if "deletionTimestamp" not in copy["metadata"]:
                self.copies[kind, self._owner_key(kind, Key.of(copy))][member] = copy

    def _owner_key(self, kind: FederatedType, copy_key: Key) -> Key:
        """Return the key of the copy's federated object, or else the one that KubeFed expects."""
        key = kind.federated_key(copy_key)
        obj = self.host.objects[kind].get(key)
        return key if obj and real_name(obj) == copy_key.name else key._replace(name=copy_key.name)

    async def check_objects(self) -> None:
        """Find each object's rewrite, and the copies that have no federated object."""
        for (kind, key), copies in self.copies.items():
            if key not in self.host.objects[kind]:
                copy_key = kind.copy_key(key, key.name)
                self.blockers.append(
                    f"{kind.target.kind} {copy_key} in {some_of(sorted(copies))}: has no "
                    f"federated object; remove its label {names.MANAGED_LABEL}, as KubeFed would"
                )
        host = downgrade.with_placements(self.host, self.copies)
        objects = [(kind, key) for kind, found in host.objects.items() for key in found]
        await for_each(objects, partial(self._check_object, host))

    async def _check_object(self, host: HostSnapshot, obj: ObjectId) -> None:
        kind, key = obj
        try:
            rewrite = self.rewrites[obj] = await self._rewrite(host, kind, key)
            old = self.host.objects[kind][key]
            if rewrite.spec != old["spec"]:
                new = {**old, "spec": rewrite.spec}
                await self.plane.client.replace(kind.federated, new, dry_run=True)
        except (DowngradeError, ApiError) as error:
            # In a dry run, the controller may still be writing status.
            if not (isinstance(error, ConflictError) and obj in self.rewrites):
                self.blockers.append(f"{kind.federated.kind} {key}: {error}")

    async def _rewrite(self, host: HostSnapshot, kind: FederatedType, key: Key) -> _Rewrite:
        """Return what the object must become. Raise DowngradeError if nothing will do."""
        obj, copies = host.objects[kind][key], self.copies[kind, key]
        if host.why_idle(kind, key) or gives_only_placement(kind, key, host.system_namespace):
            return _Rewrite(obj["spec"])
        counts = {name: dig(copy, "spec", "replicas") or 0 for name, copy in copies.items()}
        planned = host.plan(kind, key, counts)
        if planned.obj.terminating and copies:
            raise DowngradeError(
                f"is being deleted, and KubeFed would delete it in {some_of(sorted(copies))}; "
                "let the controller finish that, and see `kubefedctl removals list`"
            )
        if planned.obj.real_key != key and not planned.obj.terminating:
            raise DowngradeError(
                f"KubeFed cannot name a copy {planned.obj.copy_key.name!r}; "
                "while the controller runs, orphan the copies and delete the object"
            )
        if planned.obj.terminating or not planned.plan.fleet:
            return _Rewrite(obj["spec"])
        spec = downgrade.base_spec(host, planned, copies)
        preference = downgrade.preference_spec(host, planned, copies)
        overrides = {
            member: await self._overrides(planned, spec, member)
            if member in copies
            else downgrade.without_repeats(spec, downgrade.operations(planned, member))
            for member in host.fleet
        }
        spec = downgrade.with_overrides(spec, overrides)
        return _Rewrite(spec, kubefed.version_status(spec, copies) if copies else None, preference)

    async def _overrides(self, planned: Planned, spec: Json, member: str) -> list[Operation]:
        """Return the overrides under which KubeFed's update leaves the member's copy as it is."""
        kind, client = planned.kind, self.clients[member]
        copies = self.copies[kind, planned.obj.key]
        intent = planned.plan.intent(member)
        given = downgrade.operations(planned, member)
        if not isinstance(intent, Apply):
            raise DowngradeError(f"in {member}: {downgrade.why_not_current(planned, member)}")
        version = version_of(intent.copy.manifest())
        resource, key = replace(kind.target, version=version), Key.of(copies[member])
        if resource != kind.target:
            copies[member] = await client.get(resource, key)
        for attempts_left in reversed(range(_ATTEMPTS)):
            live = copies[member]
            base = kubefed.before_overrides(kind.target, spec, live)
            try:
                body = kubefed.overridden(base, given)[0]
                wanted = await self._no_op_update(planned, intent, member, resource, body)
                return downgrade.operations_between(base, wanted, given)
            except ApiError as error:
                if not (isinstance(error, ConflictError) and attempts_left):
                    why = f"{member} refuses KubeFed's update: {publishable(str(error), live)}"
                    raise DowngradeError(f"{why}; allow it, or {_UNMANAGE}") from None
                copies[member] = await client.get(resource, key)
        raise AssertionError("unreachable")

    async def _no_op_update(
        self, planned: Planned, intent: Apply, member: str, resource: Resource, body: Json
    ) -> Json:
        """Return `body`, with what the member has added to its copy and an update would remove."""
        kind, key = planned.kind, planned.obj.key
        live = self.copies[kind, key][member]
        status = dig(self.versions.get(kubefed.version_key(kind, key)), "status") or {}
        is_current = observe(live, intent.copy).matches(intent.copy) or kubefed.skips_update(
            status, self.host.objects[kind][key]["spec"], member, live
        )
        update = partial(self.clients[member].replace, resource, dry_run=True)
        try:
            updated = await update(kubefed.labelled(body))
        except InvalidObjectError:
            if not is_current:
                cure = downgrade.why_not_current(planned, member)
                raise DowngradeError(f"the copy in {member} is not current; {cure}") from None
            # As with any Job. KubeFed sends no update while the version and the metadata match.
            sent = kubefed.labelled(body)["metadata"]
            maps = {name: sent.get(name) for name in ("labels", "annotations")}
            return downgrade.preserving(body, {**live, "metadata": live["metadata"] | maps}, live)
        if not (changes := differences(live, updated)):
            return body
        if is_current:
            # A member's secret values must not end up where the host's users can read them.
            if kind.target != SECRETS or all(c.field.startswith(_NOT_SECRET) for c in changes):
                body = downgrade.preserving(body, updated, live)
                changes = differences(live, await update(kubefed.labelled(body)))
            cure = f"put that in the spec, or {_UNMANAGE}"
        else:
            cure = downgrade.why_not_current(planned, member)
        if changes:
            fields = some_of(each.field for each in changes)
            raise DowngradeError(f"KubeFed would change {fields} in {member}; {cure}")
        return body


def _unknown_to_kubefed(obj: Json) -> str:
    """Return the message for an object of a kind that KubeFed does not have."""
    cure = "delete it"
    if dig(obj, "spec", "prune"):
        cure = "set spec.prune to false, so that its objects stay, and only then delete it"
    return (
        f"{obj['kind']} {Key.of(obj)}: KubeFed would not run it; while the controller runs, {cure}"
    )


def _member_blockers(cluster: Json, secret: Json | None) -> Iterator[str]:
    """Yield each reason why KubeFed cannot take over this member."""
    name = cluster["metadata"]["name"]
    if is_paused(cluster):
        yield f"is paused, and KubeFed would write to it; run `kubefedctl resume {name}`"
    reason, message = why_read_only(cluster) or (None, "")
    if reason == Code.NOT_CLAIMED:
        yield f"KubeFed would write to it, but {message}"
    if secret and not base64.b64decode(dig(secret, "data", "token") or ""):
        yield f"KubeFed reads only the key `token` of Secret {Key.of(secret)}; put a token there"


def _versions(kind: FederatedType) -> Resource:
    return kubefed.VERSIONS if kind.federated.namespaced else kubefed.CLUSTER_VERSIONS


async def _write_version(
    plane: ControlPlane, kind: FederatedType, obj: Json, rewrite: _Rewrite, known: dict[Key, Json]
) -> None:
    """Store the PropagatedVersion that tells KubeFed to leave the object's copies alone."""
    resource, key = _versions(kind), kubefed.version_key(kind, Key.of(obj))
    if plane.dry_run or rewrite.version in (None, dig(known.get(key), "status")):
        return
    if key not in known:
        owner = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
        owner |= {name: obj["metadata"][name] for name in ("name", "uid")}
        await plane.client.create(resource, resource.manifest(key, {"ownerReferences": [owner]}))
    await plane.client.patch(resource, key, {"status": rewrite.version}, "status")


async def _write_object(plane: ControlPlane, kind: FederatedType, old: Json, spec: Json) -> None:
    """Store the new spec, without our own annotations and status."""
    new, key = downgrade.without_bookkeeping({**old, "spec": spec}), Key.of(old)
    if not plane.dry_run:
        try:
            if (new["metadata"], spec) != (old["metadata"], old["spec"]):
                await plane.client.replace(kind.federated, new)
            if new.get("status") != old.get("status"):
                uid = old["metadata"]["uid"]
                await plane.client.set_status(kind.federated, key, uid, new["status"])
        except ApiError as error:
            cure = "stop whatever writes to it, and run this again"
            raise KubeFedError(f"{kind.federated.kind} {key}: {error}; {cure}") from None
    fields = sorted({*spec, *old["spec"]})
    if changed := [f"spec.{name}" for name in fields if spec.get(name) != old["spec"].get(name)]:
        plane.did(f"{kind.federated.kind} {key}: {', '.join(changed)} rewritten")


async def _write_preference(plane: ControlPlane, key: Key, spec: Json) -> None:
    if not plane.dry_run:
        await plane.client.patch(PREFERENCES, key, [{"op": "add", "path": "/spec", "value": spec}])
    plane.did(f"{PREFERENCES.kind} {key}: spec.clusters rewritten")


async def _clear_preference_statuses(plane: ControlPlane, host: HostSnapshot) -> None:
    """Clear the stored plans, or a second takeover would prefer them to what runs."""
    for key, preference in sorted(host.preferences.items()):
        if (preference.get("status") or {}).keys() - {"observedGeneration"}:
            if not plane.dry_run:
                await plane.client.set_status(PREFERENCES, key, preference["metadata"]["uid"], {})
            plane.did(f"{PREFERENCES.kind} {key}: status cleared")


async def _delete_rollouts(plane: ControlPlane, host: HostSnapshot, catalog: Catalog) -> None:
    """Delete rollouts and releases, or a second takeover would put members back on those."""
    labels = (names.REVISION_LABEL, names.RECORD_LABEL)
    found = [(SECRETS, each) for label in labels for each in await plane.stored(SECRETS, label)]
    if ROLLOUTS in catalog.fleet_resources():
        found += [(ROLLOUTS, r) for r in await plane.client.items(ROLLOUTS, host.served_namespace)]
    for resource, obj in found:
        if not plane.dry_run:
            await plane.client.delete(resource, Key.of(obj))
        if resource == ROLLOUTS:
            plane.did(f"{resource.kind} {Key.of(obj)} deleted")
