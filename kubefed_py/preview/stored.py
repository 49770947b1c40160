"""Reading a `HostSnapshot` from the host, in steps, so that a command reads only what it needs."""

import gzip
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS, FleetRolloutStatus
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.catalog import Catalog
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.features.rollout import releases, storage
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import ForbiddenError, TypeNotServedError
from kubefed_py.kube.tasks import for_each
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.plan.revisions import digest_of, revision_content
from kubefed_py.preview.choices import chooses, chosen_by
from kubefed_py.preview.scenario import Edits, Scenario
from kubefed_py.preview.snapshot import HostSnapshot, TypeInNamespace

# It is no revision's digest. An empty one would say that the release lacks the object.
_UNKNOWN_DIGEST = "unknown"


async def control_plane(plane: ControlPlane, catalog: Catalog | None = None) -> HostSnapshot:
    """Return a snapshot of the settings, types and members, with no objects yet."""
    config, clusters = await plane.config(), await plane.stored(CLUSTERS)
    types = list((catalog or await Catalog.load(plane)).installed())
    members = {Key.of(each).name: each for each in clusters}
    return HostSnapshot(config, types, members, system_namespace=plane.namespace)


async def with_objects(
    plane: ControlPlane,
    snapshot: HostSnapshot,
    lists: Iterable[TypeInNamespace],
    edits: Edits | None = None,
) -> HostSnapshot:
    """Return the snapshot with these objects, and all that their placement is tied to.

    That is their FederatedNamespaces and preferences, and the whole of any namespace in which a
    `count` or a `sameAs` may matter, before or after the `edits`.
    """
    wanted = {(kind, namespace or snapshot.served_namespace) for kind, namespace in lists}
    namespaces = {namespace for kind, namespace in wanted if kind.target.namespaced}
    namespaces = {""} if "" in namespaces else namespaces
    if namespace_type := snapshot.namespace_type:
        wanted |= {(namespace_type, namespace) for namespace in namespaces}
    wanted = {(kind, ns) for kind, ns in wanted if not ns or (kind, "") not in wanted}
    objects: dict[FederatedType, dict[Key, Json]] = {kind: {} for kind, _ in wanted}
    preferences: dict[Key, Json] = {}
    # A tenant's file may hold a kind that only others apply. But placement is a must.
    optional = {kind.federated for kind, _ in wanted if not kind.is_namespace}

    async def read(listing: tuple[Resource, str, dict[Key, Json]]) -> None:
        resource, namespace, into = listing
        try:
            into |= {Key.of(each): each for each in await plane.client.items(resource, namespace)}
        except TypeNotServedError:
            pass
        except ForbiddenError:
            if not (plane.fleet_info and resource in optional):
                raise
            plane.report(f"the stored {resource.plural} are left out, as you may not list them")

    listings = [(kind.federated, namespace, objects[kind]) for kind, namespace in wanted]
    listings += [(PREFERENCES, namespace, preferences) for namespace in namespaces]
    await for_each(listings, read)
    tied = _tied_namespaces(objects, edits)
    if not all((kind, "") in wanted for kind in snapshot.types):
        tied |= await _delivered_namespaces(plane, snapshot, objects)
    rest = [
        (kind.federated, namespace, objects.setdefault(kind, {}))
        for namespace in tied
        for kind in snapshot.types
        if kind.federated.namespaced == bool(namespace)
        and wanted.isdisjoint({(kind, namespace), (kind, "")})
    ]
    rest += [
        (PREFERENCES, name, preferences)
        for name in tied - namespaces
        if name and "" not in namespaces
    ]
    optional |= {resource for resource, _, _ in rest}
    await for_each(rest, read)
    return replace(snapshot, objects=objects, preferences=preferences)


def _tied_namespaces(
    objects: Mapping[FederatedType, Mapping[Key, Json]], edits: Edits | None
) -> set[str]:
    """Return the namespaces with a choice, or with a new placement that others may follow."""
    stored = ((key, obj) for of_kind in objects.values() for key, obj in of_kind.items())
    tied = {key.namespace for key, obj in stored if chooses(obj)}
    for (kind, key), document in edits.objects.items() if edits else ():
        before = dig(objects.get(kind, {}).get(key), "spec", "placement")
        if chooses(document.obj) or before not in (None, dig(document.obj, "spec", "placement")):
            tied.add(key.namespace)
    return tied


async def _delivered_namespaces(
    plane: ControlPlane, snapshot: HostSnapshot, objects: Mapping[FederatedType, Mapping[Key, Json]]
) -> set[str]:
    """Return the namespaces of all that shares a delivery's choice with any of these objects."""
    labels = (names.DELIVERY_NAMESPACE_LABEL, names.DELIVERY_NAME_LABEL)
    selectors = {
        ",".join(f"{label}={dig(obj, 'metadata', 'labels', label)}" for label in labels)
        for of_kind in objects.values()
        for obj in filter(chosen_by, of_kind.values())
    }
    found: set[str] = set()

    async def read(listing: tuple[FederatedType, str]) -> None:
        kind, selector = listing
        with suppress(ForbiddenError, TypeNotServedError):  # a tenant sees only its namespace
            listed = await plane.client.items(kind.federated, snapshot.served_namespace, selector)
            found.update(Key.of(obj).namespace for obj in filter(chosen_by, listed))

    await for_each(product(snapshot.types, selectors), read)
    return found


async def scenario(plane: ControlPlane, manifests: Manifests, namespace: str | None) -> Scenario:
    """Return the input on top of the host. `namespace` is for documents that name none."""
    plane = await plane.for_anyone()
    snapshot = await control_plane(plane)
    edits = Edits.read(manifests, snapshot, lambda: namespace or plane.default_namespace)
    return Scenario.of(edits, await with_objects(plane, snapshot, edits.lists(), edits))


async def with_rollouts(plane: ControlPlane, snapshot: HostSnapshot) -> HostSnapshot:
    """Return the snapshot with the progress of each rollout that one of its objects follows."""
    followers: dict[Key, dict[str, Json]] = {}
    for kind, objects in snapshot.objects.items():
        for key, obj in objects.items():
            # By annotations, not by the spec: an edit may be about to mend that.
            annotations = obj["metadata"].get("annotations") or {}
            if released_by := annotations.get(names.RELEASED_BY_ANNOTATION):
                record = Key.parse(released_by)
            elif names.RECORD_ANNOTATION in annotations:
                record = releases.rollout_key(kind.federated, key, snapshot.system_namespace)
            else:
                continue
            followers.setdefault(record, {})[releases.reference(kind, key)] = obj
    rollouts = {}

    async def read(key: Key) -> None:
        try:
            rollouts[key] = await _rollout_from_secrets(plane, key)
        except ForbiddenError:
            rollouts[key] = await _rollout_from_status(plane, key, followers[key])

    await for_each(followers, read)
    return replace(snapshot, rollouts=rollouts, has_rollouts=True)


async def _rollout_from_secrets(plane: ControlPlane, key: Key) -> RolloutSnapshot:
    """Return the progress as the controller keeps it. To it, too, a damaged record is lost."""
    secret = await plane.client.find(SECRETS, plane.key(storage.secret_name(key)))
    state = storage.RolloutState.read(secret) if secret else None
    if state is None:
        return RolloutSnapshot(key)
    selector = f"{names.REVISION_LABEL}={state.owner.uid}"
    kept = await plane.client.items(SECRETS, plane.namespace, selector)
    stored = {each.digest: each.compressed for each in map(storage.StoredRevision.read, kept)}
    return RolloutSnapshot(key, state.owner.uid, state.status, stored)


async def _rollout_from_status(
    plane: ControlPlane, key: Key, followers: dict[str, Json]
) -> RolloutSnapshot:
    """Return the progress that the FleetRollout shows. It lacks the objects' older revisions."""
    if (shown := await plane.client.find(ROLLOUTS, key)) is None:
        return RolloutSnapshot(key)
    stored = {}

    def digest(name: str, generation: str) -> str:
        if str(dig(followers, name, "metadata", "generation")) != generation:
            return _UNKNOWN_DIGEST
        content = revision_content(followers[name].get("spec"))
        stored[digest_of(content)] = gzip.compress(content, 1)
        return digest_of(content)

    progress = FleetRolloutStatus.parse(shown.get("status") or {}, f"FleetRollout {key}: status")
    owners = shown["metadata"].get("ownerReferences") or [{}]
    return RolloutSnapshot(key, owners[0].get("uid"), releases.renamed(progress, digest), stored)
