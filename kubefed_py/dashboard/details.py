"""What an object's page reads for itself, since a view keeps no templates and no events."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.planner import Apply
from kubefed_py.preview import explanation, stored
from kubefed_py.preview.render import printable
from kubefed_py.preview.snapshot import HostSnapshot, Planned
from kubefed_py.preview.sources import with_sources
from kubefed_py.problems.view import HostView, Ref
from kubefed_py.redact import MASK, SECRET_KINDS, masked_object, publishable

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MOST_EVENTS = 20


@dataclass(frozen=True)
class ObjectDetails:
    """An object's plan and events, with every secret value masked."""

    explanations: dict[str, Json] = field(default_factory=dict)
    """By member, what `kubefedctl explain` says."""
    member: str = ""
    manifest: str = ""
    """The copy that `member` is given, as YAML, if it is given one."""
    is_masked: bool = False
    events: list[Json] | None = field(default_factory=list)
    """Newest first. None if the caller may not list them."""

    @classmethod
    def of(
        cls,
        snapshot: HostSnapshot,
        planned: Planned,
        events: Iterable[Json] | None,
        members: Collection[str],
        member: str,
    ) -> "ObjectDetails":
        """Return the details for `members`, with the copy of one."""
        explanations = {
            name: explanation.explain(snapshot, planned, snapshot.fleet[name])
            for name in {*members, member} & snapshot.fleet.keys()
        }
        for each in explanations.values():
            for changes in (each["later"], *(step["changes"] for step in each["overrides"])):
                changes[:] = [change for change in changes if _LAST_APPLIED not in change["field"]]
        is_masked = planned.obj.sensitive or planned.kind.target.kind in SECRET_KINDS
        intent, manifest = planned.plan.intent(member), ""
        if isinstance(intent, Apply):
            copy = printable(intent.copy)
            (copy["metadata"].get("annotations") or {}).pop(_LAST_APPLIED, None)
            manifest = to_yaml(masked_object(copy) if is_masked else copy)
        if events is None:
            return cls(explanations, member, manifest, is_masked, None)
        rows = sorted((_event(each, is_masked) for each in events), key=lambda row: row["time"])
        return cls(explanations, member, manifest, is_masked, rows[::-1][:_MOST_EVENTS])


async def read_details(
    plane: ControlPlane, view: HostView, ref: Ref, members: Collection[str], member: str
) -> ObjectDetails:
    """Read one object and the inputs to its plan. `explain` would list its whole namespace."""
    resource, key = ref
    kind = next(each for each in view.types if each.federated == resource)
    objects: dict[Ref, Json] = {}

    async def read(wanted: Ref) -> None:
        if found := await plane.client.find(*wanted):
            objects[wanted] = found

    wanted = {ref}
    if key.namespace:
        homes = (each.federated for each in view.types if each.is_namespace)
        wanted |= {(each, Key(key.namespace, key.namespace)) for each in homes}
    await asyncio.gather(*map(read, wanted))
    if ref not in objects:
        raise KubeFedError(f"{resource.kind} {key} has just been deleted")
    snapshot = HostSnapshot(
        view.config,
        list(view.types),
        view.members,
        {t: {k: obj for (r, k), obj in objects.items() if r == t.federated} for t in view.types},
        {k: obj for (r, k), obj in view.of(PREFERENCES).items()},
        view.system_namespace,
    )
    snapshot = await with_sources(plane, await stored.with_rollouts(plane, snapshot))
    events = await _events(plane, objects[ref])
    return ObjectDetails.of(snapshot, snapshot.plan(kind, key), events, members, member)


async def _events(plane: ControlPlane, obj: Json) -> list[Json] | None:
    about = {"fieldSelector": f"involvedObject.uid={obj['metadata']['uid']}"}
    try:
        found = await plane.client.read(
            EVENTS.collection(Key.of(obj).namespace or "default"), about
        )
    except ForbiddenError:
        return None
    return found.get("items") or []


def _event(event: Json, is_secret: bool) -> Json:
    """Return an event's row. Only our controller is known to keep secrets out of its messages."""
    is_ours = dig(event, "source", "component") == (
        f"{dig(event, 'involvedObject', 'kind')}-controller".lower()
    )
    return {
        "time": event.get("lastTimestamp") or event["metadata"]["creationTimestamp"],
        "type": event.get("type", ""),
        "reason": event.get("reason", ""),
        "message": publishable(event.get("message", "")) if is_ours or not is_secret else MASK,
    }
