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

from kubefed_py.admin import stored
from kubefed_py.admin.catalog import Catalog
from kubefed_py.admin.detach import refuse_while_led
from kubefed_py.admin.member_access import MemberAccess
from kubefed_py.admin.plane import ControlPlane
from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.config import CONFIGS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import downgrade, kubefed
from kubefed_py.rules.conditions import some_of
from kubefed_py.rules.difference import differences
from kubefed_py.rules.downgrade import DowngradeError
from kubefed_py.rules.observed import observe
from kubefed_py.rules.patching import Operation
from kubefed_py.rules.plan import Apply, gives_only_placement
from kubefed_py.rules.readiness import why_read_only
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.stamps import is_paused
from kubefed_py.rules.world import Planned, World

_Object = tuple[FederatedType, Key]
_ATTEMPTS = 4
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
    world = await stored.control_plane(plane, catalog)
    if not plane.dry_run:
        await refuse_while_led(plane)
    kinds = [k for k in world.types if k.federated.namespaced or not world.served_namespace]
    world = await stored.with_objects(plane, world, [(kind, "") for kind in kinds])
    async with AsyncExitStack() as stack:
        survey = _Survey(plane, world)
        await survey.check_host(catalog)
        await asyncio.gather(*(survey.read_member(name, stack) for name in world.fleet))
        # Without every member's copies, no object can be judged.
        if survey.clients.keys() == world.fleet.keys():
            await survey.check_objects()
    if survey.refusals:
        listed = "".join(f"\n  {publishable(each)}" for each in sorted(survey.refusals))
        raise KubeFedError(f"nothing was changed, since KubeFed cannot take over yet:{listed}")

    for (kind, key), rewrite in sorted(survey.rewrites.items(), key=lambda each: each[0][1]):
        # First, so that a rerun after a failure still knows the copies for current.
        await _write_version(plane, kind, world.objects[kind][key], rewrite, survey.versions)
        await _write_object(plane, kind, world.objects[kind][key], rewrite.spec)
        if rewrite.preference:
            await _write_preference(plane, key, rewrite.preference)
    await _forget_plans(plane, world)
    await _forget_rollouts(plane, world, catalog)


@dataclass
class _Survey:
    """Reads the host and the members, and finds each object's rewrite or why there is none."""

    plane: ControlPlane
    world: World
    clients: dict[str, Client] = field(default_factory=dict)
    copies: dict[_Object, dict[str, Json]] = field(default_factory=lambda: defaultdict(dict))
    versions: dict[Key, Json] = field(default_factory=dict)
    rewrites: dict[_Object, _Rewrite] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)

    async def check_host(self, catalog: Catalog) -> None:
        client, namespace = self.plane.client, self.world.served_namespace
        if is_paused(await client.find(CONFIGS, self.plane.key(names.CONFIG_NAME))):
            self.refusals.append("the fleet is paused, and KubeFed is not; run `kubefedctl resume`")
        for resource in catalog.fleet_resources():
            if resource != ROLLOUTS and (resource.namespaced or not namespace):
                found = await client.items(resource, namespace)
                self.refusals += map(_unknown_to_kubefed, found)
        served = {each.resource.name for each in catalog.served}
        for resource in {_versions(kind) for kind, found in self.world.objects.items() if found}:
            if resource.name in served:
                self.versions |= {Key.of(v): v for v in await client.items(resource, namespace)}
            else:
                self.refusals.append(f"KubeFed needs its CRD {resource.name}; create it again")

    async def read_member(self, name: str, stack: AsyncExitStack) -> None:
        """Reaches it with the stored credentials, since it is KubeFed that has to get in."""
        access, cluster = MemberAccess(self.plane, self.world, {}), self.world.clusters[name]
        secret = self.plane.key(dig(cluster, "spec", "secretRef", "name"))
        refusals = list(_member_refusals(cluster, await self.plane.client.find(SECRETS, secret)))
        try:
            connection = await access.connection(name)
            client = await stack.enter_async_context(
                Client(connection, names.KUBEFED_FIELD_MANAGER)
            )
            await access.check_ready(name, client)
            for kind in self.world.objects:
                if not self.world.why_idle(kind):
                    await self._read_copies(name, client, kind)
            self.clients[name] = client
        except KubeFedError as error:
            cure = f"mend it, or run `kubefedctl unjoin {name} --force`"
            refusals.append(f"cannot be checked: {error}; {cure}")
        self.refusals += [f"KubeFedCluster {name}: {each}" for each in refusals]

    async def _read_copies(self, member: str, client: Client, kind: FederatedType) -> None:
        label = f"{names.MANAGED_LABEL}=true"
        try:
            found = await client.items(kind.target, self.world.served_namespace, label)
        except ApiError as error:
            if not error.type_missing:
                raise
            # It would wait for that list for ever, and write the type to no member.
            cure = f"install it there, or run `kubefedctl disable {kind.name}`"
            self.refusals.append(f"KubeFedCluster {member}: KubeFed needs {kind.name}; {cure}")
            return
        for copy in found:
            if "deletionTimestamp" not in copy["metadata"]:
                self.copies[kind, kind.federated_key(Key.of(copy))][member] = copy

    async def check_objects(self) -> None:
        for (kind, key), copies in self.copies.items():
            if key not in self.world.objects[kind]:
                self.refusals.append(
                    f"{kind.target.kind} {kind.copy_key(key)} in {some_of(sorted(copies))}: has no "
                    f"federated object; remove its label {names.MANAGED_LABEL}, as KubeFed would"
                )
        world = downgrade.with_placements(self.world, self.copies)
        objects = [(kind, key) for kind, found in world.objects.items() for key in found]
        await for_each(objects, partial(self._check_object, world))

    async def _check_object(self, world: World, obj: _Object) -> None:
        kind, key = obj
        try:
            rewrite = self.rewrites[obj] = await self._rewrite(world, kind, key)
            old = self.world.objects[kind][key]
            if rewrite.spec != old["spec"]:
                new = {**old, "spec": rewrite.spec}
                await self.plane.client.replace(kind.federated, new, dry_run=True)
        except (DowngradeError, ApiError) as error:
            # In a dry run, the controller may still be writing status.
            if not (isinstance(error, ApiError) and error.code == 409 and obj in self.rewrites):
                self.refusals.append(f"{kind.federated.kind} {key}: {error}")

    async def _rewrite(self, world: World, kind: FederatedType, key: Key) -> _Rewrite:
        obj, copies = world.objects[kind][key], self.copies[kind, key]
        if world.why_idle(kind, key) or gives_only_placement(kind, key, world.system_namespace):
            return _Rewrite(obj["spec"])
        counts = {name: dig(copy, "spec", "replicas") or 0 for name, copy in copies.items()}
        planned = world.plan(kind, key, counts)
        if planned.snapshot.terminating and copies:
            raise DowngradeError(
                f"is being deleted, and KubeFed would delete it in {some_of(sorted(copies))}; "
                "let the controller finish that, and see `kubefedctl removals list`"
            )
        if planned.snapshot.terminating or not planned.plan.fleet:
            return _Rewrite(obj["spec"])
        spec = downgrade.base_spec(world, planned, copies)
        preference = downgrade.preference_spec(world, planned, copies)
        overrides = {
            member: await self._overrides(planned, spec, member)
            if member in copies
            else downgrade.once_per_path(downgrade.operations(planned, member))
            for member in world.fleet
        }
        spec = downgrade.with_overrides(spec, overrides)
        return _Rewrite(spec, kubefed.version_status(spec, copies) if copies else None, preference)

    async def _overrides(self, planned: Planned, spec: Json, member: str) -> list[Operation]:
        """The overrides under which KubeFed's update leaves the member's copy as it is."""
        kind, client = planned.kind, self.clients[member]
        copies = self.copies[kind, planned.snapshot.key]
        intent, given = planned.plan.intent(member), downgrade.operations(planned, member)
        if not isinstance(intent, Apply):
            raise DowngradeError(f"in {member}: {downgrade.lag(planned, member)}")
        version = intent.copy.manifest()["apiVersion"].rpartition("/")[2]
        resource, key = replace(kind.target, version=version), Key.of(copies[member])
        if resource != kind.target:
            copies[member] = await client.get(resource, key)
        for attempts_left in reversed(range(_ATTEMPTS)):
            live = copies[member]
            base = kubefed.before_overrides(kind.target, spec, live)
            try:
                body = kubefed.overridden(base, given)[0]
                wanted = await self._harmless(planned, intent, member, resource, body)
                return downgrade.operations_between(base, wanted, given)
            except ApiError as error:
                if error.code != 409 or not attempts_left:
                    why = publishable(str(error), live)
                    cure = f"allow it, or label the copy {names.MANAGED_LABEL}=false"
                    raise DowngradeError(
                        f"{member} refuses KubeFed's update: {why}; {cure}"
                    ) from None
                copies[member] = await client.get(resource, key)
        raise AssertionError("unreachable")

    async def _harmless(
        self, planned: Planned, intent: Apply, member: str, resource: Resource, body: Json
    ) -> Json:
        """`body`, with whatever the member has added to its copy and an update would remove."""
        kind, key = planned.kind, planned.snapshot.key
        live = self.copies[kind, key][member]
        status = dig(self.versions.get(kubefed.version_key(kind, key)), "status") or {}
        is_current = observe(live, intent.copy).matches(intent.copy) or kubefed.skips_update(
            status, self.world.objects[kind][key]["spec"], member, live
        )
        update = partial(self.clients[member].replace, resource, dry_run=True)
        try:
            updated = await update(kubefed.labelled(body))
        except ApiError as error:
            if error.code != 422:
                raise
            if not is_current:
                cure = downgrade.lag(planned, member)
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
            cure = f"put that in the spec, or label the copy {names.MANAGED_LABEL}=false"
        else:
            cure = downgrade.lag(planned, member)
        if changes:
            fields = some_of(each.field for each in changes)
            raise DowngradeError(f"KubeFed would change {fields} in {member}; {cure}")
        return body


def _unknown_to_kubefed(obj: Json) -> str:
    cure = "delete it"
    if dig(obj, "spec", "prune"):
        cure = "set spec.prune to false, so that its objects stay, and only then delete it"
    return (
        f"{obj['kind']} {Key.of(obj)}: KubeFed would not run it; while the controller runs, {cure}"
    )


def _member_refusals(cluster: Json, secret: Json | None) -> Iterator[str]:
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
    resource, key = _versions(kind), kubefed.version_key(kind, Key.of(obj))
    if plane.dry_run or rewrite.version in (None, dig(known.get(key), "status")):
        return
    if key not in known:
        owner = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
        owner |= {name: obj["metadata"][name] for name in ("name", "uid")}
        await plane.client.create(resource, resource.manifest(key, {"ownerReferences": [owner]}))
    await plane.client.patch(resource, key, {"status": rewrite.version}, "status")


async def _write_object(plane: ControlPlane, kind: FederatedType, old: Json, spec: Json) -> None:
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
    fields = sorted(
        name for name in {*spec, *old["spec"]} if spec.get(name) != old["spec"].get(name)
    )
    if fields:
        plane.did(
            f"{kind.federated.kind} {key}: {', '.join(f'spec.{f}' for f in fields)} rewritten"
        )


async def _write_preference(plane: ControlPlane, key: Key, spec: Json) -> None:
    if not plane.dry_run:
        await plane.client.patch(PREFERENCES, key, [{"op": "add", "path": "/spec", "value": spec}])
    plane.did(f"{PREFERENCES.kind} {key}: spec.clusters rewritten")


async def _forget_plans(plane: ControlPlane, world: World) -> None:
    """A second takeover would start from a stored plan, and not from what runs by then."""
    for key, preference in sorted(world.preferences.items()):
        if (preference.get("status") or {}).keys() - {"observedGeneration"}:
            if not plane.dry_run:
                await plane.client.set_status(PREFERENCES, key, preference["metadata"]["uid"], {})
            plane.did(f"{PREFERENCES.kind} {key}: status cleared")


async def _forget_rollouts(plane: ControlPlane, world: World, catalog: Catalog) -> None:
    """A second takeover would put members back on the releases that these name."""
    labels = (names.REVISION_LABEL, names.RECORD_LABEL)
    found = [(SECRETS, each) for label in labels for each in await plane.stored(SECRETS, label)]
    if ROLLOUTS in catalog.fleet_resources():
        found += [(ROLLOUTS, r) for r in await plane.client.items(ROLLOUTS, world.served_namespace)]
    for resource, obj in found:
        if not plane.dry_run:
            await plane.client.delete(resource, Key.of(obj))
        if resource == ROLLOUTS:
            plane.did(f"{resource.kind} {Key.of(obj)} deleted")
