"""Asking for a run, and waiting for its result."""

from collections.abc import Sequence
from datetime import UTC, datetime

from kubefed_py.api.federated import READY
from kubefed_py.controlplane.liveness import LivenessWatch
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.models import DELIVERIES, REQUEST_ANNOTATION, DeliveryKey
from kubefed_py.delivery.results import current_condition
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.tasks import poll
from kubefed_py.objects import Json, Key, dig


async def reconcile(plane: ControlPlane, kinds: Sequence[str], key: Key, timeout: float) -> str:
    """Request a run of the delivery of one of these kinds, and return its message.

    Raises KubeFedError if it fails or times out.
    """
    obj = await _find(plane, kinds, key)
    client, delivery = plane.client, DeliveryKey.of(obj)
    resource = delivery.resource
    if obj["spec"].get("suspend"):
        raise KubeFedError(f"{delivery} is suspended; set spec.suspend to false")
    token = datetime.now(UTC).isoformat()
    before = dig(obj, "status", "lastHandledReconcileAt")
    pending = dig(obj, "metadata", "annotations", REQUEST_ANNOTATION)
    await client.patch(resource, key, {"metadata": {"annotations": {REQUEST_ANNOTATION: token}}})
    news = "no controller has taken the request; is it running with --enable-delivery?"

    async def result() -> Json | None:
        nonlocal news
        now = await client.get(resource, key)
        ready = current_condition(now, READY)
        if ready.get("status") == "Unknown":
            news = ready["message"]
            return None
        # Someone's later request may have replaced ours, and serves as well.
        handled = dig(now, "status", "lastHandledReconcileAt") not in (before, pending)
        return ready if handled else None

    try:
        async with LivenessWatch(plane, [key.namespace]):
            ready = await poll(result, timeout)
    except TimeoutError:
        raise KubeFedError(f"after {timeout:g}s, {delivery} is not ready: {news}") from None
    if ready["status"] != "True":
        raise KubeFedError(f"{delivery}: {ready['reason']}: {ready['message']}")
    return str(ready["message"])


async def _find(plane: ControlPlane, kinds: Sequence[str], key: Key) -> Json:
    found, refusals = [], []
    for kind in kinds:
        try:
            found.append(await plane.client.find(DELIVERIES[kind], key))
        except ForbiddenError as error:  # a role may cover only the kind that is meant
            refusals.append(error)
    match list(filter(None, found)):
        case [obj]:
            return obj
        case [_, _]:
            raise KubeFedError(f"{key} names both kinds; give fks/{key.name} or fhr/{key.name}")
    if refusals:
        raise refusals[0]
    plurals = ",".join(DELIVERIES[kind].plural for kind in kinds)
    raise KubeFedError(f"there is no {' or '.join(kinds)} {key}; see `kubectl get {plurals} -A`")
