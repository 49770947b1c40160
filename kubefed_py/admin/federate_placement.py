"""Warning when `federate` is asked for members that would get nothing."""

from collections.abc import Iterable
from contextlib import suppress

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.federate import namespaces
from kubefed_py.federate.placement import left_out, unmatched
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.placement import Member


async def warn_of_placement(
    plane: ControlPlane,
    placement: Json,
    objects: Iterable[Json],
    namespace_type: FederatedType | None,
    to_store: Iterable[Json],
) -> None:
    """Warn of what in `placement` matches no member, and of members that `objects` cannot reach.

    A FederatedNamespace in `to_store` counts in place of the host's. What cannot be read gets no
    warning, as the command does not depend on it.
    """
    try:
        clusters = await plane.stored(CLUSTERS)
    except KubeFedError:
        return
    members = [Member(Key.of(c).name, dig(c, "metadata", "labels") or {}) for c in clusters]
    for warning in unmatched(placement, members):
        plane.report(f"warning: {warning}")
    if namespace_type is None:
        return
    resource = namespace_type.federated
    coming = {Key.of(obj).name: obj for obj in to_store if obj["kind"] == resource.kind}
    for name in namespaces.named_in(objects):
        with suppress(KubeFedError):
            limit = coming.get(name) or await plane.client.find(resource, Key(name, name))
            if limit and (problem := left_out(placement, limit, members)):
                plane.report(f"warning: {problem}")
