"""Flux's Kustomizations as FleetKustomizations."""

from collections.abc import Callable, Iterator

from kubefed_py.api.model import FieldError, Problem
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.models import FLUX_GROUP, KUSTOMIZATIONS
from kubefed_py.delivery.postbuild import substitution
from kubefed_py.federate import wrapping
from kubefed_py.objects import Json, dig
from kubefed_py.plan.render import LOCAL_ANNOTATIONS


def convert(obj: Json, warn: Callable[[str | Problem], None]) -> list[Json]:
    """Return a Kustomization as a FleetKustomization, and warn of what will differ."""
    if obj["kind"] != "Kustomization":
        raise FieldError("kind", f"{FLUX_GROUP} has only Kustomization")
    wrapping.check_metadata(obj)
    given, spec = obj["metadata"], obj.get("spec")
    if not isinstance(spec, dict):
        raise FieldError("spec", "must be a map")
    if dig(spec, "kubeConfig", "configMapRef"):
        raise FieldError(
            "spec.kubeConfig.configMapRef", "is not supported; name the member in spec.placement"
        )
    to_all = not (spec.get("kubeConfig") or spec.get("placement"))
    spec = {**spec, "placement": {"clusterSelector": {}}} if to_all else spec
    head = {"apiVersion": KUSTOMIZATIONS.api_version, "kind": KUSTOMIZATIONS.kind}
    converted = {**head, "metadata": carried_metadata(given), "spec": spec}
    parsed = KustomizationSpec.read_strictly(converted)
    substitution.check_names(dig(spec, "postBuild", "substitute") or {})
    if to_all:
        warn("now goes to every member, not to its own cluster; narrow spec.placement")
    for difference in _differences(parsed, spec, given.get("namespace")):
        warn(difference)
    return [converted]


def carried_metadata(given: Json) -> Json:
    """Return the part of a Flux object's metadata that its replacement gets."""
    metadata = {field: given[field] for field in ("name", "namespace") if given.get(field)}
    for field in ("labels", "annotations"):
        # Flux would take an object with its owner labels for its own.
        kept = {
            key: value
            for key, value in (given.get(field) or {}).items()
            if key not in (*LOCAL_ANNOTATIONS, f"{FLUX_GROUP}/name", f"{FLUX_GROUP}/namespace")
        }
        if kept:
            metadata[field] = kept
    return metadata


def _differences(
    spec: KustomizationSpec, given: Json, namespace: str | None
) -> Iterator[str | Problem]:
    """Yield what this spec does here that it did not do in Flux. `given` is the spec as written."""
    yield "remote bases are refused, and each kind must be enabled; try `kubefedctl build`"
    if spec.service_account_name:
        yield about(
            "serviceAccountName", "is an account on the host, and writes the federated kinds"
        )
    else:
        yield about("serviceAccountName", "is not set, so it writes as the default account")
    references = [spec.source_ref, *(spec.depends_on or [])]
    if any(each and each.namespace not in (None, namespace) for each in references):
        yield "refers to another namespace, which needs --allow-cross-namespace-refs"
    if spec.kube_config:
        yield about("kubeConfig", "only picks a joined member by its address; its user is not used")
    if spec.depends_on:
        yield about("dependsOn", "names FleetKustomizations; convert those too")
    if spec.post_build is not None:
        yield about(
            "postBuild",
            "values go into parsed text, not into YAML source: each takes the type "
            "of its field, keeps its quotes and newlines, and cannot add a list or a map",
        )
        yield about(
            "postBuild", "an unset variable without a default fails; `$${name}` stays as text"
        )
        yield about("postBuild", "${CLUSTER_NAME} and ${CLUSTER_LABEL_*} are reserved for members")
    if spec.decryption:
        yield about("decryption", "takes only age keys, checks each MAC, and decrypts only Secrets")
        yield about("decryption", "the account must create, update and delete Secrets on the host")
    if spec.decryption and spec.post_build is not None:
        yield about("decryption", "no variables go into encrypted text; a `${` or `$$` there fails")
    if spec.prune:
        yield about("prune", "waits until the release is healthy, and passes the removal guard")
    elif given.get("deletionPolicy") in ("Delete", "WaitForTermination"):
        yield about("deletionPolicy", "what it deletes passes the removal guard")
    if spec.wait:
        yield about("wait", "every object must be healthy in all its members")
    elif spec.health_checks:
        yield about(
            "healthChecks", "each must name a federated object, not one that a member makes"
        )
    if spec.suspend:
        yield about("suspend", "stops builds, but drift in members is still repaired")


def about(field: str, difference: str) -> Problem:
    """Return a warning about a field of the spec."""
    return Problem.at(("spec", field), difference)
