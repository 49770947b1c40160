"""`enable`: creating a kind's Federated* CRD, and then its FederatedTypeConfig."""

from dataclasses import dataclass, replace

from kubefed_py.admin.install import install_crd
from kubefed_py.api import names
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import FieldError, InvalidError, Model
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.controlplane.catalog import configured_types
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.fields.schema import Schema
from kubefed_py.kube.discovery import Served, discover, resolve
from kubefed_py.kube.errors import NotFoundError
from kubefed_py.kube.tasks import poll
from kubefed_py.manifests.reader import Diagnostic, Manifests
from kubefed_py.objects import Json, Key, Resource, dig

_NEEDED_VERBS = frozenset(("create", "delete", "get", "list", "patch", "watch"))
_OUR_GROUPS = (names.TYPES_GROUP, names.CORE_GROUP, *names.LEGACY_GROUPS)
# `extensions`, with each group that took over its kinds. Both names lead to the same objects.
_TWIN_GROUPS = [{"extensions", group} for group in ("apps", "networking.k8s.io", "policy")]
_PROTECTED_SUFFIXES = (".k8s.io", ".kubernetes.io")
_DIRECTIVE = "EnableTypeDirective"
_SCHEMA_TIMEOUT = 10
_OTHER_GROUP = "pass --federated-group with another group, such as types.example.com"


@dataclass(frozen=True)
class EnableRequest:
    """A kind to federate, and the group and version for its Federated* kind."""

    name: str
    """Any name of the kind: plural, singular, kind, short name or `plural.group`."""
    version: str | None = None
    federated_group: str = names.TYPES_GROUP
    federated_version: str = names.VERSION


async def manifests(plane: ControlPlane, requests: list[EnableRequest]) -> list[Json]:
    """Return the FederatedTypeConfig and CRD for each request. This needs no control plane."""
    served = await discover(plane.client)
    objects = []
    for request in requests:
        kind, crd = await _type_and_crd(plane, request, served)
        objects += [kind.manifest(plane.namespace), crd]
    return objects


async def enable(plane: ControlPlane, request: EnableRequest) -> list[str]:
    """Create or update the CRD and the FederatedTypeConfig, and return a line about each.

    If the request is refused, nothing is written.
    """
    configs = await plane.stored(TYPE_CONFIGS)
    served = await discover(plane.client)
    kind, crd = await _type_and_crd(plane, request, served)
    config = next((each for each in configs if Key.of(each).name == kind.name), None)
    installed = await plane.client.find(CRDS, Key.of(crd))
    for resource, obj in ((TYPE_CONFIGS, config), (CRDS, installed)):
        if obj and "deletionTimestamp" in obj["metadata"]:
            raise KubeFedError(f"{resource.kind} {Key.of(obj)} is being deleted; retry once gone")
    for other in configured_types(plane, configs):
        _check_no_conflict(kind, other)
    _check_names_are_free(kind, crd, served)
    if installed:
        _check_reusable(kind, installed, in_use=config is not None)

    await install_crd(replace(plane, report=lambda _: None), crd)
    wanted = kind.manifest(plane.namespace)
    if not plane.dry_run and config:
        # A merge keeps what people have added, such as statusCollection and health.
        await plane.client.patch(TYPE_CONFIGS, Key.of(config), {"spec": wanted["spec"]})
    elif not plane.dry_run:
        await plane.client.create(TYPE_CONFIGS, wanted)
    return [
        plane.result(CRDS, Key.of(crd), "updated" if installed else "created"),
        plane.result(TYPE_CONFIGS, Key.of(wanted), "updated" if config else "created"),
    ]


async def enable_all(
    plane: ControlPlane, requests: list[EnableRequest]
) -> tuple[list[str], list[KubeFedError]]:
    """Enable each kind. Return the lines of those that succeed, and the errors of the rest."""
    lines, errors = [], []
    for request in requests:
        try:
            lines += await enable(plane, request)
        except KubeFedError as error:
            errors.append(error)
    return lines, errors


def wrapped_by(crd: Json) -> str | None:
    """Return the name of the type that a Federated* CRD was made for, if that is known."""
    default = (kind.name for kind in DEFAULT_TYPES if kind.federated.name == Key.of(crd).name)
    return dig(crd, "metadata", "annotations", names.TARGET_ANNOTATION) or next(default, None)


async def _type_and_crd(
    plane: ControlPlane, request: EnableRequest, served: list[Served]
) -> tuple[FederatedType, Json]:
    """Return the federated type and the CRD that a request asks for."""
    found = resolve(served, request.name, request.version)
    target = found.resource
    if target.group in _OUR_GROUPS and target.kind.startswith("Federated"):
        raise _already_federated(target)
    if missing := _NEEDED_VERBS - found.verbs:
        lacks = ", ".join(sorted(missing))
        raise KubeFedError(f"{target.name} cannot be federated: the server offers no {lacks}")
    kind = FederatedType.wrapping(target, request.federated_group, request.federated_version)
    try:
        FederatedType.read(kind.manifest(plane.namespace))
    except InvalidError as error:
        raise KubeFedError(
            f"{target.name} cannot be federated as {kind.federated.name} "
            f"{kind.federated.version}: {error}; check --federated-group and --federated-version"
        ) from None
    traits = TargetTraits(found.short_names, await _has_replicas(plane, target))
    crd = federated_crd(kind.federated, traits)
    annotations = crd["metadata"].setdefault("annotations", {})
    if wrapped_by(crd) != kind.name:
        annotations[names.TARGET_ANNOTATION] = kind.name
    if f".{kind.federated.group}".endswith(_PROTECTED_SUFFIXES):  # or the server refuses the CRD
        annotations.setdefault("api-approved.kubernetes.io", "unapproved, predates API review")
    if not annotations:
        del crd["metadata"]["annotations"]
    return kind, crd


async def _has_replicas(plane: ControlPlane, target: Resource) -> bool:
    """Whether the kind's published schema has an integer `spec.replicas`."""

    async def published() -> Schema | None:
        try:
            return Schema.find(await plane.client.read(f"/openapi/v3{target.root}"), target)
        except NotFoundError:
            return None

    # A new CRD's schema comes a moment after its discovery, and an aggregated API's may never.
    try:
        schema = await poll(published, _SCHEMA_TIMEOUT)
    except TimeoutError:
        plane.report(f"warning: {target.name} publishes no schema, so it gets no retainReplicas")
        return False
    node = schema.root
    for field in ("spec", "replicas"):
        node = schema.resolve(dig(node, "properties", field) or {})
    return (node.get("type"), node.get("format")) == ("integer", "int32")


def _already_federated(target: Resource) -> KubeFedError:
    return KubeFedError(
        f"{target.kind} is a kind of the control plane itself, and cannot be federated; "
        "name the kind that members should receive"
    )


def _check_no_conflict(kind: FederatedType, other: FederatedType) -> None:
    """Raise if `kind` cannot be enabled while `other` is."""
    ours, theirs = kind.federated, other.federated
    groups = {kind.target.group, other.target.group}
    if other.name == kind.name:
        if ours != theirs:
            raise KubeFedError(
                f"{kind.name} is already federated as {theirs.name} {theirs.version}, which "
                f"cannot change; keep it with --federated-group {theirs.group} "
                f"--federated-version {theirs.version}, or run `kubefedctl disable {kind.name}`"
            )
    elif theirs.name == kind.target.name:
        raise _already_federated(kind.target)
    elif kind.target.plural == other.target.plural and groups in _TWIN_GROUPS:
        raise KubeFedError(
            f"{kind.name} is already enabled under its other name; "
            f"run `kubefedctl disable {other.name}` first"
        )
    elif theirs.name == ours.name:
        raise KubeFedError(f"the CRD {ours.name} is used by {other.name}; {_OTHER_GROUP}")


def _check_names_are_free(kind: FederatedType, crd: Json, served: list[Served]) -> None:
    """Raise if another kind has one of the CRD's names. The server would never serve it."""
    ours = kind.federated
    wanted = {ours.plural, ours.kind.lower(), *crd["spec"]["names"].get("shortNames", ())}
    for other in served:
        is_sibling = other.resource.group == ours.group and other.resource.plural != ours.plural
        if is_sibling and (taken := wanted & other.names):
            raise KubeFedError(
                f"the name {min(taken)} is taken by {other.resource.name}; {_OTHER_GROUP}"
            )


def _check_reusable(kind: FederatedType, installed: Json, *, in_use: bool) -> None:
    """Raise if the objects of a CRD that outlived `disable` would come to mean another kind."""
    ours, spec = kind.federated, installed["spec"]
    owner = wrapped_by(installed)
    if owner not in (None, kind.name) and not in_use:
        raise KubeFedError(
            f"the CRD {ours.name} was made for {owner}; {_OTHER_GROUP}, "
            f"or run `kubefedctl disable {owner} --delete-crd`"
        )
    if (spec["names"]["kind"], spec["scope"] == "Namespaced") != (ours.kind, ours.namespaced):
        raise KubeFedError(f"the CRD {ours.name} has another kind or scope; {_OTHER_GROUP}")
    versions = [each["name"] for each in spec["versions"]]
    if versions != [ours.version]:
        raise KubeFedError(
            f"the CRD {ours.name} has version {', '.join(versions)}, not just {ours.version}; "
            f"keep its version with --federated-version, or {_OTHER_GROUP}"
        )


class _DirectiveSpec(Model):
    target_version: str | None = None
    federated_group: str | None = None
    federated_version: str | None = None


def read_directives(manifests: Manifests, defaults: EnableRequest) -> list[EnableRequest]:
    """Return a request for each EnableTypeDirective, which holds the arguments of `enable`.

    What one leaves out comes from `defaults`. Errors are added to `manifests.errors`.
    """
    requests = []
    for document in manifests.documents:
        try:
            requests.append(_read_directive(document.obj, defaults))
        except InvalidError as error:
            manifests.errors.append(Diagnostic(document.source, document.line(), str(error)))
    if not (requests or manifests.errors):
        raise KubeFedError(f"--filename: found no {_DIRECTIVE}")
    return requests


def _read_directive(obj: Json, defaults: EnableRequest) -> EnableRequest:
    if obj["kind"] != _DIRECTIVE:
        raise FieldError("kind", f"must be {_DIRECTIVE}, not {obj['kind']}")
    name = dig(obj, "metadata", "name")
    if not isinstance(name, str) or not name:
        raise FieldError("metadata.name", "must name a type, such as statefulsets.apps")
    given = obj.get("spec") or {}
    spec = _DirectiveSpec.parse(given)
    known = [str(field.alias) for field in _DirectiveSpec.model_fields.values()]
    if unknown := given.keys() - known:
        raise FieldError(f"spec.{min(unknown)}", f"is unknown; the fields are {', '.join(known)}")
    return EnableRequest(
        name,
        spec.target_version or defaults.version,
        spec.federated_group or defaults.federated_group,
        spec.federated_version or defaults.federated_version,
    )
