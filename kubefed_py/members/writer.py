"""The requests that create, change and delete the copies of one type in one member.

Every write is conditional on the very object that was judged. When the member's object turns out
to be another, it is read and judged again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import dropped_fields, ownership, strays
from kubefed_py.rules.observed import Observed, observe, spared_fields
from kubefed_py.rules.render import Copy
from kubefed_py.rules.schema import Schema
from kubefed_py.telemetry import metrics

_ROUNDS = 4
_SCHEMA_LIFE = 300
# No object has this version, so an apply that asks for it can only create.
_CREATE_ONLY = {"resourceVersion": "1"}


class BlockedError(KubeFedError):
    """The copy's name is taken by an object that we may not write, or cannot read."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Writer:
    client: Client
    target: Resource
    adopts: bool
    is_hosts_own: Callable[[Key, str], Awaitable[bool]]
    """Whether the object with this key and UID is one of the host's own Namespaces."""
    _schemas: dict[Resource, tuple[float, Schema | None]] = field(default_factory=dict)
    _schema_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def put(
        self, copy: Copy, seen: Observed | None, *, read_first: bool
    ) -> tuple[Json, bool]:
        """Make the member hold `copy`. Return its object, and whether we wrote it."""
        unsure = seen and (not seen.ours or seen.has_additions or _unverified(seen, copy))
        may_slip = seen and (seen.strays or not copy.revision.has_template)
        if not (read_first or unsure or may_slip):
            try:
                return await self._apply(copy, seen, tolerant=seen is None), True
            except ApiError as error:
                is_invalid = error.code == 422 or error.schema_mismatch
                if error.code != 409 and not (seen and is_invalid):
                    raise
        for rounds_left in reversed(range(_ROUNDS)):
            try:
                return await self._read_and_put(copy)
            except ApiError as error:
                if error.code != 409 or not rounds_left:
                    raise
        raise AssertionError("unreachable")

    async def delete(self, key: Key, seen: Observed, options: Json) -> Json | None:
        """Return the object that remains under the copy's name, if any."""
        if not seen.terminating:
            conditions = {**_same(seen), **options.get("preconditions", {})}
            if conditions["uid"] != seen.uid:
                raise BlockedError(Code.DELETION_FAILED, "the copy's UID fails the precondition")
            with metrics.DISPATCH_SECONDS.labels("delete").time():
                await self.client.delete(
                    self.target, key, **options | {"preconditions": conditions}
                )
        return await self.client.find(self.target, key)

    async def create(self, manifest: Json, *, dry_run: bool = False) -> None:
        """A plain create. The next `put` makes its fields those of our apply."""
        await self.client.create(self._resource(manifest), manifest, dry_run=dry_run)

    async def release(self, key: Key, seen: Observed) -> Json | None:
        """Take our marks off the copy, and leave it."""
        marks = {
            "labels": {names.MANAGED_LABEL: None},
            "annotations": dict.fromkeys(names.COPY_ANNOTATIONS),
        }
        try:
            return await self.client.patch(self.target, key, {"metadata": _same(seen) | marks})
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def _read_and_put(self, copy: Copy) -> tuple[Json, bool]:
        resource, key = self._resource(copy.manifest()), copy.revision.key
        try:
            live = await self.client.find(resource, key)
        except ApiError as error:
            raise BlockedError(Code.RETRIEVAL_FAILED, str(error)) from None
        if live is None:
            return await self._apply(copy, None), True
        await self._check_writable(key, live)
        seen = observe(live, copy)
        if seen.matches(copy):
            return live, False
        await self._check_no_slip(resource, copy, live)
        live = await self._claim(resource, live, ownership.claim(live, spared_fields(copy)))
        try:
            return await self._apply(copy, observe(live, None)), True
        except ApiError as error:
            freed = (
                await self._free(resource, live, copy, seen, error) if error.code == 422 else None
            )
            if freed is None:
                raise
            return await self._apply(copy, observe(freed, None)), True

    async def _check_writable(self, key: Key, live: Json) -> None:
        name = f"{self.target.kind} {key}"
        opted_out = ownership.managed_label(live) == "false"
        if not (self.adopts or (ownership.was_ours(live) and not opted_out)) and not (
            await self.is_hosts_own(key, live["metadata"]["uid"])
        ):
            cure = "delete it, or set adoptResources to Enabled in the KubeFedConfig"
            raise BlockedError(Code.ALREADY_EXISTS, f"{name} exists and is not ours; {cure}")
        if opted_out:
            label = f"{names.MANAGED_LABEL}=false"
            message = f"{name} is labelled {label}; remove the label to have it managed"
            raise BlockedError(Code.MANAGED_LABEL_FALSE, message)
        if "deletionTimestamp" in live["metadata"]:
            raise BlockedError(Code.PENDING, f"{name} is terminating, and will be created anew")

    async def _check_no_slip(self, resource: Resource, copy: Copy, live: Json) -> None:
        if not (lost := dropped_fields.dropped(copy, live)):
            return
        slip = dropped_fields.template_slip(copy, live, lost)
        if slip is None and (schema := await self._schema(resource)):
            slip = dropped_fields.field_slip(copy, live, lost, schema)
        if slip:
            raise BlockedError(Code.UPDATE_FAILED, slip)

    async def _claim(self, resource: Resource, live: Json, entries: list[Json] | None) -> Json:
        """Become the owner of others' fields, so that the next apply removes them."""
        if entries is None:
            return live
        metadata = {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "managedFields": entries,
        }
        # Owned drift is invisible. Without its hash, the copy stays due if the apply never comes.
        if dig(live, "metadata", "annotations", names.HASH_ANNOTATION):
            metadata["annotations"] = {names.HASH_ANNOTATION: None}
        return await self.client.patch(resource, Key.of(live), {"metadata": metadata})

    async def _free(
        self, resource: Resource, live: Json, copy: Copy, seen: Observed, error: ApiError
    ) -> Json | None:
        """Clear away what made the merge of our fields and others' invalid, if we know how."""
        if entries := ownership.claim(live, spared_fields(copy), contested=seen.drift):
            return await self._claim(resource, live, entries)
        if patch := _without_stale_default(copy.manifest(), error):
            patch["metadata"] = {"resourceVersion": live["metadata"]["resourceVersion"]}
            live = await self.client.patch(resource, Key.of(live), patch)
            return await self._claim(resource, live, ownership.claim(live, spared_fields(copy)))
        return None

    async def _apply(self, copy: Copy, seen: Observed | None, *, tolerant: bool = True) -> Json:
        """If `tolerant`, what the member refuses and a plain create would ignore is left out."""
        manifest = copy.manifest()
        resource = self._resource(manifest)
        # The version precondition keeps this from undoing an autoscaler's newer count.
        if seen and copy.retains_replicas and seen.replicas is not None:
            manifest["spec"] = {**(dig(manifest, "spec") or {}), "replicas": seen.replicas}
        manifest["metadata"] |= _same(seen) if seen else _CREATE_ONLY
        if not copy.revision.has_template and any(copy.revision.overrides.operations(copy.member)):
            manifest["metadata"]["annotations"][names.NO_TEMPLATE_ANNOTATION] = "true"
        if seen and seen.strays:
            await self._leave_out_strays(resource, manifest)
        with metrics.DISPATCH_SECONDS.labels("update" if seen else "create").time():
            while True:  # each round leaves something out, or raises
                try:
                    return await self.client.apply(resource, manifest)
                except ApiError as error:
                    if not (tolerant and await self._leave_out(resource, manifest, error)):
                        raise

    async def _leave_out(self, resource: Resource, manifest: Json, error: ApiError) -> bool:
        if error.schema_mismatch:
            return await self._leave_out_strays(resource, manifest)
        refused = [cause.get("field") for cause in error.details.get("causes") or []]
        return error.code == 422 and strays.leave_out_nulls(manifest, refused)

    async def _leave_out_strays(self, resource: Resource, manifest: Json) -> bool:
        schema = await self._schema(resource)
        found = schema.strays(manifest) if schema else []
        if not 0 < len(found) <= strays.MOST_STRAYS:
            return False
        strays.leave_out(manifest, found)
        return True

    async def _schema(self, resource: Resource) -> Schema | None:
        async with self._schema_lock:
            expires, schema = self._schemas.get(resource, (0, None))
            if time.monotonic() >= expires:
                try:
                    document = await self.client.read(f"/openapi/v3{resource.root}")
                except ApiError as error:
                    if error.code in (403, 404):
                        return None
                    raise
                if schema := Schema.find(document, resource):
                    self._schemas[resource] = (time.monotonic() + _SCHEMA_LIFE, schema)
            return schema

    def _resource(self, manifest: Json) -> Resource:
        """A template may use another version of its kind."""
        if manifest["apiVersion"] == self.target.api_version:
            return self.target
        return replace(self.target, version=manifest["apiVersion"].rpartition("/")[2])


def _same(seen: Observed) -> dict[str, Any]:
    return {"uid": seen.uid, "resourceVersion": seen.version}


def _unverified(seen: Observed, copy: Copy) -> bool:
    return seen.hash is None or (seen.hash == copy.hash and not seen.compared)


def _without_stale_default(manifest: Json, error: ApiError) -> Json | None:
    """A merge patch for a change of `type` that a default of the old type stands against.

    Nobody owns a Deployment's defaulted `rollingUpdate`, so no apply can switch it to Recreate.
    """
    for cause in error.details.get("causes") or []:
        *parents, name = cause.get("field", "").split(".")
        union = dig(manifest, *parents)
        if len(parents) > 1 and isinstance(union, dict) and "type" in union and name not in union:
            patch: Json = {"type": union["type"], name: None}
            for parent in reversed(parents):
                patch = {parent: patch}
            return patch
    return None
