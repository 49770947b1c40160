"""`cleanup run`: asking the controller to run a stored policy now."""

import secrets

from kubefed_py.api.model import positive_duration, seconds
from kubefed_py.cleanup.models import CLUSTER_POLICIES, POLICIES, RUN_ANNOTATION, MemberRun
from kubefed_py.cleanup.status import StoredPolicy
from kubefed_py.controlplane.liveness import LivenessWatch
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.tasks import until
from kubefed_py.objects import Json, Key, Resource


async def run_now(
    plane: ControlPlane, name: str, namespace: str | None, timeout: str
) -> list[MemberRun]:
    """Request a run, and return each cluster's result once all have been tried."""
    try:
        wait = seconds(positive_duration(timeout))
    except ValueError as error:
        raise KubeFedError(f"--timeout: {error}") from None
    resource, obj = await _find(plane, name, namespace)
    key, uid = Key.of(obj), obj["metadata"]["uid"]
    if obj["spec"].get("suspend"):
        raise KubeFedError(f"{resource.kind} {key} is suspended; unset spec.suspend first")
    request = f"{uid}/{secrets.token_hex(8)}"
    patch = {"metadata": {"annotations": {RUN_ANNOTATION: request}}}
    asked = StoredPolicy.read(await plane.client.patch(resource, key, patch))

    async def answered() -> StoredPolicy | None:
        latest = StoredPolicy.read(await plane.client.get(resource, key), asked)
        # A tick may have begun another run. Until that ends, its entries say nothing.
        return None if latest.is_asked or latest.status.running_since else latest

    cure = f"see `kubectl describe {resource.plural} {name}`. Is --enable-cleanup set?"
    async with LivenessWatch(plane, [key.namespace]):
        status = (await until(answered, wait, f"the run has not ended; {cure}")).status
    if status.runs == asked.status.runs:
        why = "; ".join(each.message or each.reason or "" for each in status.conditions or [])
        raise KubeFedError(f"{resource.kind} {key} was not run: {why}")
    return status.clusters or []


async def _find(plane: ControlPlane, name: str, namespace: str | None) -> tuple[Resource, Json]:
    """Return the policy and its type. With no namespace given, a cluster-wide one counts too."""
    kind, _, name = name.lower().rpartition("/")
    kinds = [POLICIES, CLUSTER_POLICIES]
    if kind:
        kinds = [each for each in kinds if kind in (each.kind.lower(), each.plural)]
    elif namespace:
        kinds = [POLICIES]
    namespace = namespace or plane.default_namespace
    found = []
    forbidden = None
    for resource in kinds if name else ():
        try:
            if obj := await plane.client.find(resource, Key(namespace, name)):
                found.append((resource, obj))
        except ForbiddenError as error:
            forbidden = forbidden or error
    if len(found) > 1:
        raise KubeFedError(
            f"both kinds of policy have the name {name!r}; "
            f"pass -n {namespace}, or {CLUSTER_POLICIES.kind.lower()}/{name}"
        )
    if not found:
        see = "see `kubectl get fcleanpol,cfcleanpol -A`"
        raise forbidden or KubeFedError(
            f"no cleanup policy {name!r} is found from namespace {namespace}; {see}"
        )
    return found[0]
