"""What an object's page reads for itself, since a view keeps no templates and no events."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import EVENTS
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.render import LAST_APPLIED
from kubefed_py.preview import explanation, stored
from kubefed_py.preview.choices import chooses
from kubefed_py.preview.render import printable
from kubefed_py.preview.snapshot import HostSnapshot, Planned
from kubefed_py.preview.sources import with_sources
from kubefed_py.problems.view import HostOverview, Ref
from kubefed_py.redact import MASK, SECRET_KINDS, masked_object, publishable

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
                changes[:] = [change for change in changes if LAST_APPLIED not in change["field"]]
        is_masked = planned.obj.sensitive or planned.kind.target.kind in SECRET_KINDS
        intent, manifest = planned.plan.intent(member), ""
        if isinstance(intent, Apply):
            copy = printable(intent.copy)
            (copy["metadata"].get("annotations") or {}).pop(LAST_APPLIED, None)
            manifest = to_yaml(masked_object(copy) if is_masked else copy)
        if events is None:
            return cls(explanations, member, manifest, is_masked, None)
        rows = sorted((_event(each, is_masked) for each in events), key=lambda row: row["time"])
        return cls(explanations, member, manifest, is_masked, rows[::-1][:_MOST_EVENTS])


async def read_details(
    plane: ControlPlane, view: HostOverview, ref: Ref, members: Collection[str], member: str
) -> ObjectDetails:
    """Read one object and the inputs to its plan, with the caller's own rights."""
    resource, key = ref
    kind = next(each for each in view.types if each.federated == resource)
    plane = await replace(plane, report=lambda _: None).for_anyone()
    clusters = {Key.of(each).name: each for each in await plane.stored(CLUSTERS)}
    snapshot = HostSnapshot(
        view.config, list(view.types), clusters, system_namespace=view.system_namespace
    )
    snapshot = await _with_object(plane, snapshot, kind, key)
    if key not in snapshot.objects.get(kind, ()):
        raise KubeFedError(f"{resource.kind} {key} has just been deleted")
    snapshot = replace(snapshot, preferences={k: obj for (_, k), obj in view.preferences.items()})
    snapshot = await with_sources(plane, await stored.with_rollouts(plane, snapshot))
    events = await _events(plane, snapshot.objects[kind][key])
    return ObjectDetails.of(snapshot, snapshot.plan(kind, key), events, members, member)


async def _with_object(
    plane: ControlPlane, snapshot: HostSnapshot, kind: FederatedType, key: Key
) -> HostSnapshot:
    """Return the snapshot with an object. Its neighbours are listed only if a choice ties them."""
    wanted = {kind: key}
    if key.namespace and snapshot.namespace_type:
        wanted.setdefault(snapshot.namespace_type, Key(key.namespace, key.namespace))
    found = {each: await plane.client.find(each.federated, at) for each, at in wanted.items()}
    if any(map(chooses, filter(None, found.values()))):
        return await stored.with_objects(plane, snapshot, [(kind, key.namespace)])
    return replace(snapshot, objects={k: {Key.of(obj): obj} for k, obj in found.items() if obj})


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
