"""The requests that create, change and delete the copies of one type in one member.

Every write is conditional on the very object that was judged. When the member's object turns out
to be another, it is read and judged again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.model import Steps
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.errors import KubeFedError
from kubefed_py.fields import dropped_fields, ownership, retention, unknown_fields, update
from kubefed_py.fields.fieldsets import FieldPath
from kubefed_py.fields.ownership import REPLICAS
from kubefed_py.fields.schema import Schema, ViolationType
from kubefed_py.kube import openapi
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import (
    APPLY_ERRORS,
    ApiError,
    BadRequestError,
    ConflictError,
    ForbiddenError,
    InvalidObjectError,
    NotFoundError,
    SchemaMismatchError,
)
from kubefed_py.members.autoscalers import autoscaler_of
from kubefed_py.objects import Json, Key, Resource, dig, version_of
from kubefed_py.plan import kinds
from kubefed_py.plan.render import Copy
from kubefed_py.status import runs
from kubefed_py.status.observed import MANAGED_FIELDS, Observed, observe
from kubefed_py.telemetry import metrics

_ROUNDS = 4
_SCHEMA_LIFE = 300
# No object has this version, so an apply that asks for it can only create.
_CREATE_ONLY = {"resourceVersion": "1"}
_LOST_EDIT = (
    "the copy is from a later edit than the host has, as after restoring a snapshot; "
    "apply the latest spec again or, to go back to this one, turn spec.suspend on and off"
)


class BlockedError(KubeFedError):
    """A write that we do not send, such as to a name that another's object has taken."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


class Put(NamedTuple):
    """What came of `CopyWriter.put`."""

    live: Json
    wrote: bool = True
    autoscaler: str | None = None
    """The HorizontalPodAutoscaler that has given the object another count than the copy's."""
    overrules: bool = False
    """Whether the copy's count wins all the same."""
    adopted_from: list[str] | None = None
    """If the object was not ours: the field managers that had deployed it."""


@dataclass
class CopyWriter:
    """Writes the copies of one type to one member. Previews run it with a dry-run client."""

    client: Client
    target: Resource
    adopts: bool
    is_hosts_own: Callable[[Key, str], Awaitable[bool]]
    """Whether the object with this key and UID is one of the host's own Namespaces."""
    _schemas: dict[Resource, tuple[float, Schema | None]] = field(default_factory=dict)
    _schema_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def put(self, copy: Copy, seen: Observed | None, *, read_first: bool) -> Put:
        """Make the member hold `copy`. Where one apply is sure to do that, nothing is read."""
        manifest = update.marked(copy, copy.manifest())
        try:
            if not read_first and seen is None:
                return Put(await self._create(copy, manifest))
            if not read_first and seen and _takes_an_apply(seen, copy, manifest):
                manifest["metadata"] |= _same(seen)
                with metrics.DISPATCH_SECONDS.labels("update").time():
                    return Put(await self.client.apply(self._resource(manifest), manifest))
        except ConflictError:
            pass
        except APPLY_ERRORS:
            if not seen:
                raise
        for _ in range(_ROUNDS - 1):
            with suppress(ConflictError):
                return await self._read_and_put(copy)
        return await self._read_and_put(copy)

    async def find(self, key: Key) -> Json | None:
        return await self.client.find(self.target, key)

    async def successor(self, copy: Copy, live: Json) -> Json:
        """Return the manifest that recreates `live` as `copy`, with any count of the member's."""
        counted, _ = await self._counted(copy, live)
        manifest = update.marked(copy, copy.manifest())
        if retention.keeps_count(counted, live):
            manifest["spec"] = {
                **(manifest.get("spec") or {}),
                "replicas": live["spec"]["replicas"],
            }
        return manifest

    async def delete(self, key: Key, seen: Observed, options: Json) -> Json | None:
        """Delete this very version of a copy. Return what remains under its name, if anything."""
        if not seen.terminating:
            conditions = {**_same(seen), **options.get("preconditions", {})}
            if conditions["uid"] != seen.uid:
                raise BlockedError(Code.DELETION_FAILED, "the copy's UID fails the precondition")
            with metrics.DISPATCH_SECONDS.labels("delete").time():
                await self.client.delete(
                    self.target, key, **options | {"preconditions": conditions}
                )
        return await self.find(key)

    async def create(self, manifest: Json, *, dry_run: bool = False) -> None:
        """Create with a POST, which has a dry run even while the name is taken."""
        await self.client.create(self._resource(manifest), manifest, dry_run=dry_run)

    async def orphan(self, key: Key, seen: Observed) -> Json | None:
        """Take our marks off the copy, and leave it for another tool to manage."""
        live = await self.find(key)
        if live is None or live["metadata"]["uid"] != seen.uid or not ownership.is_ours(live):
            return live
        marks = {
            "labels": {names.MANAGED_LABEL: None},
            "annotations": dict.fromkeys(names.COPY_ANNOTATIONS),
        }
        return await orphan_fields(self.client, self.target, live, marks)

    async def _read_and_put(self, copy: Copy) -> Put:
        manifest = update.marked(copy, copy.manifest())
        resource, key = self._resource(manifest), copy.revision.key
        try:
            live = await self.client.find(resource, key)
        except ApiError as error:
            raise BlockedError(Code.RETRIEVAL_FAILED, str(error)) from None
        if live is None:
            return Put(await self._create(copy, manifest))
        _check_is_no_source(copy, live)
        await self._check_writable(key, live)
        copy, autoscaler = await self._counted(copy, live)
        seen = observe(live, copy)
        if seen.matches(copy):
            return Put(live, False, autoscaler)
        if _is_from_lost_edit(seen, copy):
            raise BlockedError(Code.UPDATE_FAILED, _LOST_EDIT)
        await self._check_loses_nothing(resource, copy, live)
        wanted = retention.with_ignored(copy, live, manifest)
        if why := kinds.cannot_become(live, wanted) or runs.cannot_become(live, wanted):
            raise ApiError.from_status(422, {"message": why})
        adopted_from = None if ownership.was_ours(live) else ownership.makers(live, manifest)
        with metrics.DISPATCH_SECONDS.labels("update").time():
            written = await self._update(resource, copy, live, seen.drift)
        is_overruled = autoscaler is not None and not copy.retains_replicas
        return Put(written, True, autoscaler, is_overruled, adopted_from)

    async def _counted(self, copy: Copy, live: Json) -> tuple[Copy, str | None]:
        """Return `copy`, with its count left to any autoscaler that set it, and its name."""
        count = dig(live, "spec", "replicas")
        if count is None or retention.keeps_count(copy, live):
            return copy, None
        is_ours = dig(ownership.our_fields(live), *REPLICAS) is not None
        if is_ours and count == dig(copy.manifest(), "spec", "replicas"):
            return copy, None
        autoscaler = await autoscaler_of(self.client, self.target, copy.revision.key)
        if autoscaler and retention.yields_to_autoscaler(copy, live):
            return replace(copy, retains_replicas=True), autoscaler
        return copy, autoscaler if copy.pins_replicas and not is_ours else None

    async def _create(self, copy: Copy, manifest: Json) -> Json:
        resource = self._resource(manifest)

        def conditional() -> Json:
            return {**manifest, "metadata": manifest["metadata"] | _CREATE_ONLY}

        with metrics.DISPATCH_SECONDS.labels("create").time():
            try:
                return await self.client.apply(resource, conditional())
            except APPLY_ERRORS as error:
                if isinstance(error, SchemaMismatchError):
                    unknown, repeats = _misfits(manifest, await self._schema(resource))
                    if not (unknown or repeats):
                        raise
                    unknown_fields.leave_out(manifest, unknown)
                    if not repeats:
                        return await self.client.apply(resource, conditional())
            # It takes repeated keys and nulls, and some aggregated APIs refuse any version.
            return await self._own(resource, copy, await self.client.create(resource, manifest))

    async def _update(
        self, resource: Resource, copy: Copy, live: Json, drift: Collection[FieldPath]
    ) -> Json:
        """Apply if that is enough and the member takes it. Otherwise replace the object."""
        refusal = None
        if (
            not unknown_fields.left_out_of(live)
            and (planned := update.Update(copy, live)).apply_suffices
        ):
            try:
                return await self.client.apply(resource, planned.apply)
            except APPLY_ERRORS as error:
                refusal = error
        schema = await self._schema(resource)
        unknown, repeats = _misfits(copy.manifest(), schema)
        if isinstance(refusal, SchemaMismatchError) and not (unknown or repeats):
            raise refusal
        replacement = update.Update(copy, live, schema).replacement
        await self._check_adoption(resource, copy, live, schema, replacement)
        try:
            put = await self.client.replace(resource, replacement)
        except InvalidObjectError:
            # What another wrote in place of our field may not go together with it.
            if not (contested := set(drift) - {MANAGED_FIELDS}):
                raise
            forced = update.Update(copy, live, schema, contested)
            put = await self.client.replace(resource, forced.replacement)
        is_stored = put["metadata"]["resourceVersion"] != live["metadata"]["resourceVersion"]
        return await self._own(resource, copy, put) if is_stored else put

    async def _own(self, resource: Resource, copy: Copy, written: Json) -> Json:
        """Own the fields that a POST or a PUT has not made ours, such as empty strings."""
        is_dry_run = not written["metadata"].get("resourceVersion")
        if is_dry_run or not observe(written, copy).drift:
            return written
        schema = await self._schema(resource)
        planned = update.Update(copy, written, schema)
        if schema is None:  # then only an apply knows how lists are keyed
            return await self.client.apply(resource, planned.apply)
        return await self.client.replace(resource, planned.replacement)

    async def _check_writable(self, key: Key, live: Json) -> None:
        blocked = why_unwritable(live, adopts=self.adopts)
        if blocked and not self.adopts and await self.is_hosts_own(key, live["metadata"]["uid"]):
            blocked = why_unwritable(live, adopts=True)
        if blocked:
            raise blocked

    async def _check_loses_nothing(self, resource: Resource, copy: Copy, live: Json) -> None:
        if not (lost := dropped_fields.dropped(copy, live)):
            return
        why = dropped_fields.why_template_is_needed(copy, live, lost)
        if why is None and (schema := await self._schema(resource)):
            why = dropped_fields.why_edit_is_unsafe(copy, live, lost, schema)
        if why:
            raise BlockedError(Code.UPDATE_FAILED, why)

    async def _check_adoption(
        self, resource: Resource, copy: Copy, live: Json, schema: Schema | None, replacement: Json
    ) -> None:
        """Raise if a mistake in the template would take away what a deployer put in `live`."""
        if not dropped_fields.why_adoption_is_unsafe(
            copy, live, schema, replacement, stored=replacement
        ):
            return
        # Deployers own defaults too. Only the member knows which fields would come back.
        try:
            stored = await self.client.replace(resource, replacement, dry_run=True)
        except (BadRequestError, ForbiddenError, InvalidObjectError):
            stored = None
        if why := dropped_fields.why_adoption_is_unsafe(copy, live, schema, replacement, stored):
            raise BlockedError(Code.UPDATE_FAILED, why)

    async def _schema(self, resource: Resource) -> Schema | None:
        async with self._schema_lock:
            expires, schema = self._schemas.get(resource, (0, None))
            if time.monotonic() >= expires:
                try:
                    document = await openapi.read(self.client, resource.root)
                except (ForbiddenError, NotFoundError):
                    return None
                if schema := Schema.find(document, resource):
                    self._schemas[resource] = (time.monotonic() + _SCHEMA_LIFE, schema)
            return schema

    def _resource(self, manifest: Json) -> Resource:
        """Return the type to write to. A template may use another version of its kind."""
        if manifest["apiVersion"] == self.target.api_version:
            return self.target
        return replace(self.target, version=version_of(manifest))


async def orphan_fields(
    client: Client, target: Resource, live: Json, metadata: Json | None = None
) -> Json | None:
    """Give up our fields in this very version of a copy, and patch in any other `metadata`.

    Return the object, or None if it is gone.
    """
    orphaned = {
        "resourceVersion": live["metadata"]["resourceVersion"],
        "managedFields": ownership.orphaned(live),
    }
    try:
        return await client.patch(target, Key.of(live), {"metadata": orphaned | (metadata or {})})
    except NotFoundError:
        return None


def why_unwritable(live: Json, *, adopts: bool) -> BlockedError | None:
    """Return why this object may not be made our copy. `adopts` is the KubeFedConfig's setting."""
    name = f"{live['kind']} {Key.of(live)}"
    opted_out = ownership.managed_label(live) == "false"
    if not (adopts or (ownership.was_ours(live) and not opted_out)):
        cure = "delete it, or set adoptResources to Enabled in the KubeFedConfig"
        return BlockedError(Code.ALREADY_EXISTS, f"{name} exists and is not ours; {cure}")
    if opted_out:
        label = f"{names.MANAGED_LABEL}=false"
        message = f"{name} is labelled {label}; remove the label to have it managed"
        return BlockedError(Code.MANAGED_LABEL_FALSE, message)
    if "deletionTimestamp" in live["metadata"]:
        return BlockedError(Code.PENDING, f"{name} is terminating, and will be created anew")
    return None


def _check_is_no_source(copy: Copy, live: Json) -> None:
    """Raise if `live` is a source. Its UID gives away one whose label has only just gone."""
    revision = copy.revision
    is_own = revision.source and revision.source.uid == live["metadata"]["uid"]
    if is_own or ownership.is_source(live):
        cause = f"{revision.target.kind} {revision.key} is a source, which is never written"
        cure = "give the source and the federated object different names, or deselect this member"
        raise BlockedError(Code.ALREADY_EXISTS, f"{cause}; {cure}")


def _misfits(manifest: Json, schema: Schema | None) -> tuple[tuple[Steps, ...], bool]:
    """Return what an apply would refuse: unknown fields, and whether a list has a key twice."""
    unknown, most = unknown_fields.unknown(manifest, schema), unknown_fields.MOST_LEFT_OUT
    if len(unknown) > most:
        why = f"has over {most} fields that the member does not know; is it of this kind?"
        raise ApiError.from_status(422, {"message": f"spec.template: {why}"})
    return unknown, bool(schema and schema.violating_paths(manifest, ViolationType.REPEATED))


def _same(seen: Observed) -> dict[str, Any]:
    return {"uid": seen.uid, "resourceVersion": seen.version}


def _takes_an_apply(seen: Observed, copy: Copy, manifest: Json) -> bool:
    """Whether applying `manifest` is right whatever else the object holds."""
    is_verified = seen.hash is not None and (seen.hash != copy.hash or seen.compared)
    is_plain = seen.ours and seen.takes_apply and seen.replicas is None and not seen.unknown_fields
    is_whole = copy.revision.has_template and not update.needs_live(copy, manifest)
    return is_verified and is_plain and is_whole and not _is_from_lost_edit(seen, copy)


def _is_from_lost_edit(seen: Observed, copy: Copy) -> bool:
    """Whether writing `copy` would take the member back in time."""
    return copy.edit is not None and copy.edit.precedes(seen.written_for)


async def is_hosts_namespace(host: Client, kind: FederatedType, key: Key, uid: str) -> bool:
    """Whether a member's object is a Namespace of the host, as when the host is a member too."""
    if not kind.is_namespace:
        return False
    return bool(dig(await host.find(NAMESPACES, key), "metadata", "uid") == uid)
