"""Federating the objects in files."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from kubefed_py.api import names
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import FieldError, InvalidError, Problem, check_namespace
from kubefed_py.api.target_names import real_name
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.federate import encrypted, offline_types, wrapping
from kubefed_py.federate.references import references
from kubefed_py.federate.upgrade import refuse_old_group
from kubefed_py.manifests.conversion import Warn, rewrite
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, dig, group_of

_DEFAULT_TARGETS = {kind.target.kind: kind.target for kind in DEFAULT_TYPES}


@dataclass(frozen=True)
class FileOptions:
    """The flags of `federate -f`."""

    namespace: str | None = None
    """For objects that name none."""
    placement: Json = field(default_factory=wrapping.everywhere)
    with_dependencies: bool = False

    def __post_init__(self) -> None:
        if self.namespace:
            check_namespace(self.namespace, "--namespace")


def to_wrap(objects: Iterable[Json]) -> list[Json]:
    """Return the objects that are valid, and are neither skipped nor federated already."""
    found = []
    for obj in objects:
        with suppress(InvalidError):
            encrypted.refuse_ciphertext(obj)
            wrapping.check_metadata(obj)
            refuse_old_group(_group_served(obj))
            if not (_is_of_federation(obj) or wrapping.reason_to_skip(obj)):
                found.append(obj)
    return found


def federate_files(
    manifests: Manifests, options: FileOptions, types: Collection[FederatedType] = ()
) -> list[Json]:
    """Return a federated object for each document, and add errors to `manifests`.

    A kind that is not among a host's `types` gets the type that a new host would give it.
    """
    namespace, with_dependencies = options.namespace, options.with_dependencies
    objects = [document.obj for document in manifests.documents]
    present = {_identity(obj["kind"], obj, namespace) for obj in objects}
    cluster_scoped = offline_types.cluster_scoped_kinds(objects)

    def wrap(obj: Json, warn: Warn) -> list[Json]:
        encrypted.refuse_ciphertext(obj)
        wrapping.check_metadata(obj)
        refuse_old_group(_group_served(obj))
        if _is_of_federation(obj):
            warn("is left as it is: it already belongs to KubeFed's API")
            return [obj]
        known = offline_types.type_among(types, obj)
        if known is None:
            _check_version(obj, warn)
        kind = known or offline_types.guess_type(obj["apiVersion"], obj["kind"], cluster_scoped)
        if known is None and any(each.federated.name == kind.federated.name for each in types):
            raise FieldError("kind", f"another kind has {kind.federated.name}; pass --enable-type")
        reason = wrapping.reason_to_skip(obj)
        if _identity(kind.federated.kind, obj, namespace) in present:
            reason = f"the files already hold its {kind.federated.kind}"
        if reason:
            warn(f"is skipped: {reason}")
            return []
        wrapping.check_name(obj)
        if namespace and kind.target.namespaced:
            obj = _placed_in(namespace, obj)
        ns = obj["metadata"].get("namespace") or ""
        for needed in references(obj) if with_dependencies else []:
            forms = {(f"{prefix}{needed.kind}", ns, needed.name) for prefix in ("", "Federated")}
            if not needed.optional and not forms & present:
                warn(f"needs {needed.kind} {needed.name}, which is not in the files; add it")
        wrapped = wrapping.wrap(kind, obj, warn, options.placement)
        if wrapping.needs_its_version(obj) or _is_another_version(kind, obj, warn):
            template = wrapped["spec"]["template"]
            wrapped["spec"]["template"] = {"apiVersion": obj["apiVersion"], **template}
        return [wrapped]

    return rewrite(manifests, wrap)


def _identity(kind: str, obj: Json, default_namespace: str | None) -> tuple[str, str, str]:
    """Return the kind, namespace and name that tell the object from the others in the files."""
    namespace = dig(obj, "metadata", "namespace") or default_namespace or ""
    if offline_types.is_cluster_scoped(kind.removeprefix("Federated")):
        namespace = ""
    return kind, str(namespace), real_name(obj)


def _group_served(obj: Json) -> str:
    """Return an object's group or, for a CRD, the one that it defines."""
    is_definition = obj["kind"] == "CustomResourceDefinition"
    return str(dig(obj, "spec", "group")) if is_definition else group_of(obj)


def _is_of_federation(obj: Json) -> bool:
    """Whether the object is already federated, or of one of KubeFed's own kinds."""
    in_own_group = obj["kind"].startswith("Federated") and dig(obj, "spec", "placement")
    return bool(in_own_group) or names.is_our_group(_group_served(obj))


def _check_version(obj: Json, warn: Warn) -> None:
    """Warn if the default type makes copies in another version. Another group is an error."""
    usual = _DEFAULT_TARGETS.get(obj["kind"])
    if usual is None or usual.api_version == obj["apiVersion"]:
        return
    clash = f"a Federated{usual.kind} makes copies in {usual.api_version}"
    if group_of(obj) not in (usual.group, "extensions"):
        cure = "pass --enable-type, which gives this kind a group of its own"
        raise FieldError("apiVersion", f"{clash}; {cure}")
    warn(Problem.at(("apiVersion",), f"{clash}; check that the fields suit that version"))


def _is_another_version(kind: FederatedType, obj: Json, warn: Warn) -> bool:
    """Whether the object must keep its version. A default type's older ones are served nowhere."""
    if kind.target not in _DEFAULT_TARGETS.values():
        return str(obj["apiVersion"]) != kind.target.api_version
    _check_version(obj, warn)
    return False


def _placed_in(namespace: str, obj: Json) -> Json:
    if (obj["metadata"].get("namespace") or namespace) != namespace:
        raise FieldError("metadata.namespace", f"is not {namespace}; drop it, or drop -n")
    return {**obj, "metadata": {**obj["metadata"], "namespace": namespace}}
