"""Asking for a run, and waiting for its result."""

from datetime import UTC, datetime

from kubefed_py.api.federated import READY
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.models import KUSTOMIZATIONS, REQUEST_ANNOTATION
from kubefed_py.delivery.results import current_condition
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.tasks import poll
from kubefed_py.objects import Json, Key, dig


async def reconcile(plane: ControlPlane, key: Key, timeout: float) -> str:
    """Request a run, and return its message. Raises KubeFedError if it fails or times out."""
    client, what = plane.client, f"{KUSTOMIZATIONS.kind} {key}"
    obj = await client.find(KUSTOMIZATIONS, key)
    if obj is None:
        raise KubeFedError(f"there is no {what}; see `kubectl get fleetkustomizations -A`")
    if obj["spec"].get("suspend"):
        raise KubeFedError(f"{what} is suspended; set spec.suspend to false")
    token = datetime.now(UTC).isoformat()
    before = dig(obj, "status", "lastHandledReconcileAt")
    pending = dig(obj, "metadata", "annotations", REQUEST_ANNOTATION)
    await client.patch(
        KUSTOMIZATIONS, key, {"metadata": {"annotations": {REQUEST_ANNOTATION: token}}}
    )
    news = "no controller has taken the request; is it running with --enable-delivery?"

    async def result() -> Json | None:
        nonlocal news
        now = await client.get(KUSTOMIZATIONS, key)
        ready = current_condition(now, READY)
        if ready.get("status") == "Unknown":
            news = ready["message"]
            return None
        # Someone's later request may have replaced ours, and serves as well.
        handled = dig(now, "status", "lastHandledReconcileAt") not in (before, pending)
        return ready if handled else None

    try:
        ready = await poll(result, timeout)
    except TimeoutError:
        raise KubeFedError(f"after {timeout:g}s, {what} is not ready: {news}") from None
    if ready["status"] != "True":
        raise KubeFedError(f"{what}: {ready['reason']}: {ready['message']}")
    return str(ready["message"])
