"""The sources of a preview's objects: from the input's files, or else from the host."""

from collections.abc import Iterator
from dataclasses import replace

import orjson

from kubefed_py.api.codes import Code
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.features.rollout import releases
from kubefed_py.features.sources import eligibility
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Key
from kubefed_py.plan.sources import SOURCE_TYPES, source_name, unavailable
from kubefed_py.preview.snapshot import HostSnapshot, SourceId


async def with_sources(plane: ControlPlane, snapshot: HostSnapshot) -> HostSnapshot:
    """Return the snapshot with each source that it lacks, read with the caller's rights.

    Call it after `with_rollouts`, since an earlier release may name another source.
    """
    sources = dict(snapshot.sources)

    async def read(wanted: SourceId) -> None:
        target, key = SOURCE_TYPES[wanted[0]], wanted[1]
        try:
            sources[wanted] = eligibility.read(target, key, await plane.client.find(target, key))
        except ForbiddenError:
            why = "is not yours to read, so its copies cannot be previewed; give one with -f"
            sources[wanted] = unavailable(Code.WAITING_FOR_SOURCE, target, key, why)

    await for_each(set(_named(snapshot)) - sources.keys(), read)
    return replace(snapshot, sources=sources)


def _named(snapshot: HostSnapshot) -> Iterator[SourceId]:
    """Yield the sources that the objects name, now or in a release."""
    specs = [
        (kind.name, key, obj.get("spec"))
        for kind, objects in snapshot.objects.items()
        for key, obj in objects.items()
    ]
    for rollout in snapshot.rollouts.values():
        released = {each for r in rollout.status.releases or [] for each in r.objects.items()}
        for reference, digest in released:
            type_name, key = releases.referent(reference)
            if type_name in SOURCE_TYPES and (content := rollout.content(digest)):
                specs.append((type_name, key, orjson.loads(content)))
    for type_name, key, spec in specs:
        if type_name in SOURCE_TYPES and (name := source_name(spec)):
            yield type_name, Key(key.namespace, name)
