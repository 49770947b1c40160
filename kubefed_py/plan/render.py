"""Rendering: a revision, a member and a replica count make a copy."""

import hashlib
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.edits import Edit
from kubefed_py.api.model import FieldError
from kubefed_py.objects import Json, dig
from kubefed_py.plan import kinds, patching
from kubefed_py.plan.patching import Operation
from kubefed_py.plan.placement import Member
from kubefed_py.plan.pointers import Pointer
from kubefed_py.plan.revisions import Revision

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
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# These describe one cluster's object, and come along when a template is pasted from it.
LOCAL_ANNOTATIONS = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/max-replicas",
    "deprecated.daemonset.template.generation",
    *names.COPY_ANNOTATIONS,
)
FIND = "find"
_SPEC_PART = 8
"""How many digits of the hash of a copy with a source stay the same when that source changes."""
_VERSION = re.compile(r"[a-z][-a-z0-9]*")


@dataclass(frozen=True, slots=True)
class Copy:
    """What one member should hold.

    A fleet has too many copies to keep their manifests, so it keeps what they are built from.
    """

    hash: str
    pins_replicas: bool
    """Whether an override or a preference sets its count, which then beats any autoscaler's."""
    retains_replicas: bool
    warnings: tuple[str, ...] = field(compare=False)
    revision: Revision = field(compare=False)
    member: Member = field(compare=False)
    replicas: int | None = field(compare=False)
    edit: Edit | None = field(default=None, compare=False)
    """Its object's latest edit. It is set only for a write, or for the dry run of one."""

    def manifest(self) -> Json:
        """Build the object to apply. The caller may change it."""
        manifest, _, _ = _build(self.revision, self.member, self.replicas)
        manifest["metadata"].setdefault("annotations", {})[names.HASH_ANNOTATION] = self.hash
        return manifest

    def is_rotation_of(self, earlier_hash: str | None) -> bool:
        """Whether the copy with that hash differs from this in nothing but its source's values."""
        is_same_spec = (earlier_hash or "").startswith(self.hash[:_SPEC_PART])
        return is_same_spec and self.revision.source is not None


def render(revision: Revision, member: Member, replicas: int | None = None) -> Copy:
    """Return a member's copy. Raises InvalidError if the template or an override is unusable."""
    manifest, pins, warnings = _build(revision, member, replicas)
    retains = revision.retains_replicas and not pins
    try:
        content = orjson.dumps(manifest, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise FieldError("spec.overrides", "nest the copy too deeply; flatten them") from None
    # Taking a field back from the member changes what it holds, though the manifest is the same.
    if retains:
        content += b"retain"
    if revision.ignored:
        content += orjson.dumps(revision.ignored)
    digest = hashlib.sha256(content).hexdigest()[:32]
    if revision.source:
        digest = _hash_of_spec(revision, member)[:_SPEC_PART] + digest[_SPEC_PART:]
    return Copy(digest, pins, retains, tuple(warnings), revision, member, replicas)


def _hash_of_spec(revision: Revision, member: Member) -> str:
    """Return a hash of all that the member's copy is made from, but for its source's values."""
    operations = [
        (each.op, each.path, each.value) for each in revision.overrides.operations(member)
    ]
    spec = (orjson.loads(revision.template), revision.source_name, operations, revision.ignored)
    return hashlib.sha256(orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)).hexdigest()


def can_be_ignored(pointer: Pointer) -> bool:
    """Whether a field can be left to the member. What identifies a copy cannot."""
    if pointer[0] == "metadata":
        return len(pointer) > 2 and not pointer[-1].startswith("kubefed.io/")
    return pointer[0] not in ("apiVersion", "kind")


def trace(revision: Revision, member: Member) -> Iterator[tuple[Operation, Json, Json]]:
    """Yield each override that `render` applies, with the copy before and after it.

    Last come the `images` that match nothing, as the operation `FIND` of their name.
    """
    manifest = _from_template(revision, [])
    applied = set()
    for operation in revision.overrides.operations_on(manifest, member):
        before = deepcopy(manifest)
        _override(manifest, operation, revision)
        applied.add(operation.written_at)
        yield operation, before, deepcopy(manifest)
    for rule in revision.overrides.image_rules(member):
        if rule.written_at not in applied:
            yield Operation(rule.written_at, FIND, rule.name, None), manifest, manifest


def resolve(revision: Revision, member: Member) -> Iterator[tuple[Operation, Json]]:
    """Yield each override that `render` applies, and the same in RFC 6902, with plain indexes."""
    manifest = _from_template(revision, [])
    for operation in revision.overrides.operations_on(manifest, member):
        # Later operations may change the value, once it is part of the manifest.
        given = deepcopy(operation)
        yield given, deepcopy(patching.apply(operation, manifest))


def _override(manifest: Json, operation: Operation, revision: Revision) -> None:
    patching.apply(operation, manifest)
    if problem := _identity_problem(manifest, revision):
        raise FieldError(operation.field, problem)


def _build(
    revision: Revision, member: Member, replicas: int | None
) -> tuple[Json, bool, list[str]]:
    """Return the manifest, whether its replica count is pinned, and any warnings."""
    warnings: list[str] = []
    manifest = _from_template(revision, warnings)
    pins = replicas is not None
    for operation in revision.overrides.operations_on(manifest, member):
        _override(manifest, operation, revision)
        if operation.path in ("/spec", "/spec/replicas"):
            pins = pins or dig(manifest, "spec", "replicas") is not None
    if replicas is not None:
        _map_at(manifest, "spec", "spec")["replicas"] = replicas
    _finish(manifest, warnings)
    kinds.normalize(revision.target, manifest)
    return manifest, pins, warnings


def _from_template(revision: Revision, warnings: list[str]) -> Json:
    template = revision.whole_template()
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
        raise FieldError("spec.template", problem)
    return manifest


def _identity_problem(manifest: Json, revision: Revision) -> str | None:
    """Return how a manifest is not the object that it must be, or None.

    This is the tenant's fence. It looks at the result, since many paths lead to the same field.
    """
    target, metadata = revision.target, manifest.get("metadata")
    if (
        not isinstance(metadata, dict)
        or (metadata.get("namespace", ""), metadata.get("name")) != revision.key
        or metadata.get("generateName")
        or manifest.get("kind") != target.kind
    ):
        return "changes the copy's name, namespace or kind; override the fields below metadata"
    given = manifest.get("apiVersion")
    if given == target.api_version:
        return None
    version = str(given).rpartition("/")[2]
    if given != f"{target.group}/{version}".lstrip("/") or not _VERSION.fullmatch(version):
        return f"apiVersion must be a version of {target.name}, such as {target.api_version}"
    return None


def _finish(manifest: Json, warnings: list[str]) -> None:
    """Remove what belongs to one cluster's object, and add our label."""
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
    labels = _map_at(metadata, "labels", "metadata.labels")
    if labels.pop(names.SOURCE_LABEL, None):
        warnings.append(f"the label {names.SOURCE_LABEL} is not propagated: a copy is no source")
    labels[names.MANAGED_LABEL] = "true"


def _map_at(parent: Json, name: str, where: str) -> Json:
    """Return the map at `parent[name]`, making it if it is absent."""
    found: Any = parent.get(name)
    if found is None:
        found = parent[name] = {}
    if not isinstance(found, dict):
        raise FieldError(where, "must be a map")
    return found
