"""The one rendering: a revision, a member and a replica count make a copy."""

import hashlib
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.rules import kinds, patching
from kubefed_py.rules.overrides import Overrides
from kubefed_py.rules.patching import Operation, OverrideError
from kubefed_py.rules.placement import Member

SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
)
# These describe one cluster's object, and come along when a template is pasted from it.
LOCAL_ANNOTATIONS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/max-replicas",
    "deprecated.daemonset.template.generation",
    *names.COPY_ANNOTATIONS,
)
_VERSION = re.compile(r"[a-z][-a-z0-9]*")


@dataclass(frozen=True, slots=True)
class Revision:
    """A template and its overrides. Placement, labels and replica counts are no part of it."""

    target: Resource
    key: Key
    template: bytes = field(repr=False)
    overrides: Overrides = field(default_factory=Overrides, repr=False)
    retains_replicas: bool = False
    scales: bool = False
    """Whether its kind has `spec.replicas`, so that a preference may drive it."""
    given_overrides: bytes = field(default=b"null", repr=False)
    """As written, so that a first rollout can keep the revision that came before it."""
    has_template: bool = True
    scales_data: bool = False
    """Whether scaling it down deletes claims."""
    digest: str = ""
    """Set if it was read from a rollout's history."""


@dataclass(frozen=True, slots=True)
class Copy:
    """What one member should hold. A fleet has too many to keep them as more than a recipe."""

    hash: str
    retains_replicas: bool
    warnings: tuple[str, ...] = field(compare=False)
    revision: Revision = field(compare=False)
    member: Member = field(compare=False)
    replicas: int | None = field(compare=False)

    def manifest(self) -> Json:
        """A fresh object, ready to apply."""
        manifest, _, _ = _build(self.revision, self.member, self.replicas)
        manifest["metadata"].setdefault("annotations", {})[names.HASH_ANNOTATION] = self.hash
        return manifest


def render(revision: Revision, member: Member, replicas: int | None = None) -> Copy:
    """Raises OverrideError if an override is at fault, and InvalidError if the template is."""
    manifest, retains, warnings = _build(revision, member, replicas)
    try:
        content = orjson.dumps(manifest, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise OverrideError("spec.overrides: nest the copy too deeply; flatten them") from None
    # Giving up retainReplicas changes what the member holds, though the manifest is the same.
    digest = hashlib.sha256(content + b"retain" * retains).hexdigest()[:32]
    return Copy(digest, retains, tuple(warnings), revision, member, replicas)


def trace(revision: Revision, member: Member) -> Iterator[tuple[Operation, Json, Json]]:
    """Each override that `render` applies, with the copy before and after it."""
    manifest = _from_template(revision, [])
    for operation in revision.overrides.operations(member):
        before = deepcopy(manifest)
        _override(manifest, operation, revision)
        yield operation, before, deepcopy(manifest)


def _override(manifest: Json, operation: Operation, revision: Revision) -> None:
    patching.apply(operation, manifest)
    if problem := _identity_problem(manifest, revision):
        raise OverrideError(f"{operation.field}: {problem}")


def _build(
    revision: Revision, member: Member, replicas: int | None
) -> tuple[Json, bool, list[str]]:
    warnings: list[str] = []
    manifest = _from_template(revision, warnings)
    retains = revision.retains_replicas
    for operation in revision.overrides.operations(member):
        _override(manifest, operation, revision)
        if operation.path in ("/spec", "/spec/replicas"):
            retains = retains and dig(manifest, "spec", "replicas") is None
    if replicas is not None:
        _map_at(manifest, "spec", "spec")["replicas"] = replicas
        retains = False
    _finish(manifest, warnings)
    kinds.normalize(revision.target, manifest)
    return manifest, retains, warnings


def _from_template(revision: Revision, warnings: list[str]) -> Json:
    template: Json = orjson.loads(revision.template)
    metadata = _map_at(template, "metadata", "spec.template.metadata")
    if metadata.pop("finalizers", None):
        warnings.append("spec.template.metadata.finalizers is not propagated")
    for forced in ("name", "namespace", "generateName"):
        metadata.pop(forced, None)
    manifest = revision.target.manifest(revision.key, template.pop("metadata"))
    template.pop("kind", None)
    manifest["apiVersion"] = template.pop("apiVersion", None) or manifest["apiVersion"]
    manifest |= template
    if problem := _identity_problem(manifest, revision):
        raise InvalidError(f"spec.template: {problem}")
    return manifest


def _identity_problem(manifest: Json, revision: Revision) -> str | None:
    """The tenant's fence. It looks at the result, since many paths lead to the same field."""
    target, metadata = revision.target, manifest.get("metadata")
    if (
        not isinstance(metadata, dict)
        or (metadata.get("namespace", ""), metadata.get("name")) != revision.key
        or metadata.get("generateName")
        or manifest.get("kind") != target.kind
    ):
        return "changes the copy's name, namespace or kind; override the fields below metadata"
    version = str(manifest.get("apiVersion")).rpartition("/")[2]
    if manifest.get("apiVersion") != f"{target.group}/{version}".lstrip(
        "/"
    ) or not _VERSION.fullmatch(version):
        return f"apiVersion must be a version of {target.name}, such as {target.api_version}"
    return None


def _finish(manifest: Json, warnings: list[str]) -> None:
    manifest.pop("status", None)
    metadata = manifest["metadata"]
    for owned_by_server in SERVER_METADATA:
        metadata.pop(owned_by_server, None)
    if metadata.pop("ownerReferences", None):
        warnings.append("metadata.ownerReferences is not propagated: owners differ by cluster")
    annotations = _map_at(metadata, "annotations", "metadata.annotations")
    for local in LOCAL_ANNOTATIONS:
        annotations.pop(local, None)
    if not annotations:
        del metadata["annotations"]
    _map_at(metadata, "labels", "metadata.labels")[names.MANAGED_LABEL] = "true"


def _map_at(parent: Json, name: str, where: str) -> Json:
    found: Any = parent.get(name)
    if found is None:
        found = parent[name] = {}
    if not isinstance(found, dict):
        raise InvalidError(f"{where}: must be a map")
    return found
