"""Checking files against the host, and against the schemas that its members publish."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable

from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.fields.schema import NoSchema, Schema, Schemas
from kubefed_py.kube import openapi
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, Resource, dig, maps_in
from kubefed_py.preview import stored
from kubefed_py.preview.host_schemas import refuse_dropped
from kubefed_py.preview.member_access import MemberAccess
from kubefed_py.preview.scenario import Edits, Scenario
from kubefed_py.preview.sources import with_sources
from kubefed_py.preview.validate import Validation, ValidationReport
from kubefed_py.redact import publishable


async def validate(
    plane: ControlPlane,
    manifests: Manifests,
    namespace: str | None = None,
    member_contexts: Iterable[str] = (),
) -> ValidationReport:
    """Check the files, writing nothing. Each of `member_contexts` is `MEMBER=CONTEXT`."""
    plane = await plane.for_anyone()
    snapshot = await stored.control_plane(plane)
    edits = Edits.read(manifests, snapshot, lambda: namespace or plane.default_namespace)
    await refuse_dropped(plane.client, edits)
    lists = edits.lists() | edits.driven_lists(snapshot)
    scenario = Scenario.of(edits, await stored.with_objects(plane, snapshot, lists, edits))
    scenario = Scenario(edits, await with_sources(plane, scenario.snapshot))
    access = MemberAccess.as_caller(plane, scenario.snapshot, member_contexts)
    validation = Validation.of(scenario)
    schemas: dict[str, Schemas] = {}
    unreachable: dict[str, str] = {}

    async def read(member: str, resources: Collection[Resource]) -> None:
        try:
            async with Client(await access.connection(member), FIELD_MANAGER) as client:
                await access.check_ready(member, client)
                schemas[member] = await _schemas(client, resources)
        except KubeFedError as error:
            unreachable[member] = publishable(str(error))

    needs = validation.needs()
    # A tenant may not use the stored credentials.
    no_context = sorted(needs.keys() - access.contexts.keys()) if plane.fleet_info else []
    await asyncio.gather(
        *(read(member, needs[member]) for member in needs if member not in no_context)
    )
    # Nothing is presumed of a member that failed to answer.
    unknown: dict[str, Schemas] = {
        member: dict.fromkeys(needs[member], NoSchema.NOT_PUBLISHED) for member in unreachable
    }
    findings = validation.findings(schemas | unknown)
    notes = sorted(
        f"{member} publishes no schema for {resource.name}, so only metadata was checked"
        for member, published in schemas.items()
        for resource, schema in published.items()
        if schema is NoSchema.NOT_PUBLISHED
    )
    if no_context:
        notes.append(
            f"you have no context for {', '.join(no_context)}, so built-in schemas were used"
        )
    return ValidationReport(findings, notes + validation.notes(), dict(sorted(unreachable.items())))


async def _schemas(client: Client, resources: Collection[Resource]) -> Schemas:
    """Return the member's schemas. OpenAPI documents are large, so one is held at a time."""
    schemas: Schemas = {}
    for root in sorted({resource.root for resource in resources}):
        document = await _or_empty(openapi.read(client, root))
        found = {r: Schema.find(document, r) for r in resources if r.root == root}
        listing = {} if all(found.values()) else await _or_empty(client.read(root))
        served = {each.get("kind") for each in maps_in(dig(listing, "resources"))}
        for resource, schema in found.items():
            lack = NoSchema.NOT_PUBLISHED if resource.kind in served else NoSchema.NOT_SERVED
            schemas[resource] = schema or lack
    return schemas


async def _or_empty(reading: Awaitable[Json]) -> Json:
    try:
        return await reading
    except NotFoundError:
        return {}
