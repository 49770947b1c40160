"""The host as it would be once some files are applied. Nothing here talks to a cluster."""

from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, VALUES_PROBLEM, values_json
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.edits import Edit
from kubefed_py.api.model import FieldError, InvalidError, check_namespace
from kubefed_py.api.rollout import RolloutSpec
from kubefed_py.api.scheduling import PREFERENCES, PreferenceSpec
from kubefed_py.api.selectors import check_label
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.features.sources import eligibility
from kubefed_py.federate import wrapping
from kubefed_py.federate.offline_types import guess_federated_type
from kubefed_py.federate.upgrade import RECORDS, refuse_old_group
from kubefed_py.fields.ownership import is_source
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.manifests.reader import Document, Manifests
from kubefed_py.objects import Json, Key, Resource, dig, group_of
from kubefed_py.plan.intents import Plan
from kubefed_py.plan.kinds import normalize
from kubefed_py.plan.render import LAST_APPLIED
from kubefed_py.plan.sources import SOURCE_TYPES, Source, source_name
from kubefed_py.preview import decrypted
from kubefed_py.preview.findings import DiffFinding
from kubefed_py.preview.snapshot import HostSnapshot, ObjectId, Planned, SourceId, TypeInNamespace

_INPUT_KINDS = (CLUSTERS, TYPE_CONFIGS, CONFIGS, PREFERENCES)
# What the server and the controller put on a stored object, and an apply leaves there.
_HOST_METADATA = ("uid", "creationTimestamp", "finalizers", "deletionTimestamp")
_HOST_ANNOTATIONS = (
    *names.MEMBER_ANNOTATIONS,
    names.RECORD_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
    names.SENSITIVE_ANNOTATION,
    names.CORDONED_ANNOTATION,
    names.DRAINING_ANNOTATION,
)


@dataclass
class Expansion:
    """What the builds of the input's deliveries mean, besides their documents."""

    built: list[Document] = field(default_factory=list)
    """The documents that were built from a checkout, and added to the input."""
    pruned: list[Document] = field(default_factory=list)
    """The objects that have left a build, placed nowhere. They are not added."""
    findings: list[DiffFinding] = field(default_factory=list)
    """The prunes and take-overs of federated objects."""
    notes: list[str] = field(default_factory=list)
    strategies: dict[Key, RolloutSpec | None] = field(default_factory=dict)
    """The waves that each build asks for, by the key of its FleetRollout."""
    ended_undos: set[Key] = field(default_factory=set)
    """The FleetRollouts whose undo a build ends, so that members get all of that build."""


def is_delivery(obj: Json) -> bool:
    kinds = ("FleetKustomization", "FleetHelmRelease")
    return group_of(obj) == names.FLEET_GROUP and obj["kind"] in kinds


def holds_fleet(manifests: Manifests) -> bool:
    """Whether the input names members, so that no host is needed."""
    return any(_is(document.obj, CLUSTERS) for document in manifests.documents)


def offline_snapshot(system_namespace: str = names.SYSTEM_NAMESPACE) -> HostSnapshot:
    """Return the snapshot of a new host, with no members."""
    config = ConfigSpec(scope="Cluster")
    return HostSnapshot(
        config, list(DEFAULT_TYPES), system_namespace=system_namespace, offline=True
    )


@dataclass
class Edits:
    """The input's documents, sorted by kind. What is wrong with one is added to `manifests`."""

    manifests: Manifests
    types: list[FederatedType]
    clusters: dict[str, Document] = field(default_factory=dict)
    preferences: dict[Key, Document] = field(default_factory=dict)
    objects: dict[ObjectId, Document] = field(default_factory=dict)
    retyped: list[FederatedType] = field(default_factory=list)
    """The types whose FederatedTypeConfig is in the input."""
    sources: dict[SourceId, Source | Condition] = field(default_factory=dict)
    """The input's Secrets and ConfigMaps that are labelled as sources."""

    @classmethod
    def read(
        cls, manifests: Manifests, base: HostSnapshot, namespace: Callable[[], str]
    ) -> "Edits":
        """Sort the documents by the types of `base`. `namespace` is for those that name none."""
        edits = cls(manifests, list(base.types))
        for document in sorted(manifests.documents, key=lambda d: not _is(d.obj, TYPE_CONFIGS)):
            try:
                edits._add(document, base, namespace)
            except InvalidError as error:
                manifests.refuse(document, error)
        return edits

    def lists(self) -> set[TypeInNamespace]:
        """Return the types and namespaces of the input's federated objects."""
        return {(kind, key.namespace) for kind, key in self.objects}

    def driven_lists(self, base: HostSnapshot) -> set[TypeInNamespace]:
        """Return the types and namespaces in which the input's preferences may drive an object."""
        return {
            (kind, key.namespace)
            for key, document in self.preferences.items()
            for kind in base.types
            if kind.target.namespaced and kind.federated.kind == document.obj["spec"]["targetKind"]
        }

    def applied_to(self, base: HostSnapshot) -> HostSnapshot:
        """Return `base` with each document's spec, labels and annotations applied."""
        by_name = {kind.name: stored for kind, stored in base.objects.items()}
        objects = {kind: dict(by_name.get(kind.name, {})) for kind in self.types}
        for (kind, key), document in self.objects.items():
            stored = objects.setdefault(kind, {})
            stored[key] = _edited(stored.get(key), document.obj, key)
        clusters, preferences = dict(base.clusters), dict(base.preferences)
        for name, document in self.clusters.items():
            key = Key(base.system_namespace, name)
            clusters[name] = edited_cluster(clusters.get(name), document.obj, key)
        for key, document in self.preferences.items():
            preferences[key] = _edited(preferences.get(key), document.obj, key)
        return replace(
            base,
            types=self.types,
            clusters=clusters,
            objects=objects,
            preferences=preferences,
            sources={**base.sources, **dict(self._decrypted(base)), **self.sources},
        )

    def _decrypted(self, base: HostSnapshot) -> Iterator[tuple[SourceId, Source | Condition]]:
        """Yield the sources that a run would decrypt for the input's objects."""
        for (kind, key), document in self.objects.items():
            if name := source_name(document.obj.get("spec")):
                at, stored = (kind.name, Key(key.namespace, name)), base.objects.get(kind, {})
                if found := decrypted.source_of(
                    document.obj, stored.get(key), base.sources.get(at)
                ):
                    yield at, found

    def _add(self, document: Document, base: HostSnapshot, namespace: Callable[[], str]) -> None:
        obj = document.obj
        if _is(obj, TYPE_CONFIGS):
            _checked_name(obj)
            configured = FederatedType.read(obj)
            self.types = [*(t for t in self.types if t.name != configured.name), configured]
            self.retyped.append(configured)
        elif _is(obj, CLUSTERS):
            name = _checked_name(obj)
            values_json(dig(obj, "spec", "values"))
            self._put(self.clusters, name, document)
        elif _is(obj, PREFERENCES):
            key = _key(obj, namespace)
            PreferenceSpec.parse(obj.get("spec"))
            self._put(self.preferences, key, document)
        elif kind := self._type_of(obj, base):
            key = _key(obj, namespace) if kind.federated.namespaced else Key("", _checked_name(obj))
            self._put(self.objects, (kind, key), document)
        elif target := _source_type(obj):
            key = _key(obj, namespace)
            self.sources[target.name, key] = eligibility.read(target, key, _as_stored(target, obj))
        elif not is_delivery(obj):  # its build is among the documents
            _check_spelling(obj)
            self.manifests.warn(document, "is skipped: it is not a federated object")

    def _type_of(self, obj: Json, base: HostSnapshot) -> FederatedType | None:
        """Return the type of a federated object, or None for any other."""
        group = group_of(obj)
        for kind in self.types:
            if _is(obj, kind.federated):
                if obj["apiVersion"] != kind.federated.api_version:
                    raise FieldError("apiVersion", f"must be {kind.federated.api_version}")
                return kind
        refuse_old_group(group)
        looks_federated = obj["kind"].startswith("Federated") and (
            dig(obj, "spec", "placement") or dig(obj, "spec", "template")
        )
        if group != names.TYPES_GROUP and not looks_federated:
            return None
        if not obj["kind"].startswith("Federated"):
            raise FieldError("kind", f"must start with Federated in {names.TYPES_GROUP}")
        usual = next((t.federated for t in self.types if t.federated.kind == obj["kind"]), None)
        if usual and not (base.offline and dig(obj, "spec", "template", "apiVersion")):
            raise FieldError("apiVersion", f"must be {usual.api_version}")
        if not base.offline:
            target = obj["kind"].removeprefix("Federated")
            raise FieldError(
                "kind", f"is not enabled on the host; run `kubefedctl enable {target}`"
            )
        return guess_federated_type(obj)

    def _put(self, into: dict[Any, Document], key: object, document: Document) -> None:
        """Store the document, and warn of an earlier one that it replaces."""
        if earlier := into.get(key):
            self.manifests.warn(earlier, f"is given again at {document.where()}, which counts")
        into[key] = document


@dataclass(frozen=True)
class Scenario:
    """Some files, and the host as it would be once they are applied."""

    edits: Edits
    snapshot: HostSnapshot
    """With the edits applied."""

    @classmethod
    def of(cls, edits: Edits, base: HostSnapshot) -> "Scenario":
        return cls(edits, edits.applied_to(base))

    @classmethod
    def offline(
        cls,
        manifests: Manifests,
        namespace: Callable[[], str] = lambda: "default",
        system_namespace: str = names.SYSTEM_NAMESPACE,
    ) -> "Scenario":
        """Return the files on top of a new host."""
        base = offline_snapshot(system_namespace)
        return cls.of(Edits.read(manifests, base, namespace), base)

    def plans(self) -> Iterator[tuple[Document, Planned]]:
        """Yield the input's federated objects in order. The caller reports the plans' errors."""
        for (kind, key), document in self.edits.objects.items():
            yield document, self.snapshot.plan(kind, key)

    def warn_of_idle_preferences(self) -> None:
        """Warn of preferences that drive nothing, as after a mistake in a name or `targetKind`."""
        edits = self.edits
        driven = {key for kind, key in edits.objects if self.snapshot.preference(kind, key)}
        for key in edits.preferences.keys() - driven:
            edits.manifests.warn(edits.preferences[key], "drives no object in the input")

    def notes(self) -> list[str]:
        """Return what was assumed for lack of a host."""
        snapshot = self.snapshot
        unfederated = {
            key.namespace
            for kind, key in self.edits.objects
            if kind.target.namespaced and snapshot.federated_namespace(key.namespace) is None
        }
        return [
            f"the input has no FederatedNamespace {name}, so that namespace sets no limit"
            for name in sorted(unfederated if snapshot.offline else ())
        ]


@dataclass
class PlanDiff:
    """Each object's plan after the edits, and how that differs from its plan before."""

    before: HostSnapshot
    edits: Edits
    after: HostSnapshot
    live_replicas: Mapping[ObjectId, Mapping[str, int]]
    ended_undos: Collection[Key]
    """The keys of the FleetRollouts whose undo the edits end."""
    _plans_before: dict[ObjectId, Plan] = field(default_factory=dict)

    @cached_property
    def plans(self) -> dict[ObjectId, Planned]:
        return {
            (kind, key): self.after.plan(kind, key, self.live_replicas.get((kind, key)))
            for kind, objects in self.after.objects.items()
            for key in objects
        }

    def of_copy(self, type_name: str, copy_key: Key) -> Planned | None:
        """Return the plan of the copy's federated object, if it has one."""
        kind = next((each for each in self.after.types if each.name == type_name), None)
        planned = self.plans.get((kind, kind.federated_key(copy_key))) if kind else None
        return planned if planned and planned.obj.copy_key == copy_key else None

    def standing_edit(self, planned: Planned) -> Edit | None:
        """Return the stored object's latest edit, or None if the input makes a newer one."""
        stored = self.before.objects.get(planned.kind, {}).get(planned.obj.key)
        edit = Edit.latest(stored["metadata"], None) if stored else None
        return edit if edit and edit.generation == planned.obj.generation else None

    def changes_intent(self, planned: Planned, member: str) -> bool:
        """Whether the edits change what the member is to have once any rollout is over."""
        before = self._plan_before(planned.kind, planned.obj.key)
        return before.intent(member) != planned.plan.wanted.intent(member)

    def affected(self, planned: Planned, members: list[str]) -> list[str]:
        """Return those of `members` in which the edits may change the object's copy."""
        obj, edited = planned.obj, self.edits.objects
        if (planned.kind, obj.key) in edited:
            return members
        # A new placement of its namespace may end a hold, or give it another cause.
        namespace = (self.after.namespace_type, Key(obj.key.namespace, obj.key.namespace))
        held = obj.held_in if namespace in edited else ()
        return [each for each in members if each in held or self.changes_intent(planned, each)]

    def _plan_before(self, kind: FederatedType, key: Key) -> Plan:
        if key not in self.before.objects.get(kind, {}):
            return Plan({})
        if (kind, key) not in self._plans_before:
            planned = self.before.plan(kind, key, self.live_replicas.get((kind, key)))
            # An undone release would never reach members, so the one that they have counts.
            was_undone = planned.rollout and planned.rollout.key in self.ended_undos
            self._plans_before[kind, key] = planned.plan if was_undone else planned.plan.wanted
        return self._plans_before[kind, key]


def _is(obj: Json, resource: Resource) -> bool:
    return obj["kind"] == resource.kind and group_of(obj) == resource.group


def _source_type(obj: Json) -> Resource | None:
    """Return the type of a Secret or ConfigMap that is labelled as a source."""
    targets = SOURCE_TYPES.values() if is_source(obj) else ()
    return next((target for target in targets if _is(obj, target)), None)


def _as_stored(target: Resource, given: Json) -> Json:
    """Return a source from a file as the host would store it."""
    obj = deepcopy(given)
    for name in ("data", "binaryData"):
        if not isinstance(obj.get(name), dict | None):
            raise FieldError(name, "must be a map")
    normalize(target, obj)
    if target.name == SECRETS.name:
        obj["type"] = obj.get("type") or "Opaque"
    return obj


def _check_spelling(obj: Json) -> None:
    """Refuse a misspelt member or preference, since skipping it would change every result."""
    group, kinds = group_of(obj), [each.kind for each in _INPUT_KINDS]
    for resource in _INPUT_KINDS:
        if obj["kind"] == resource.kind and group != resource.group:
            raise FieldError("apiVersion", f"must be {resource.api_version}")
    if group in (names.CORE_GROUP, PREFERENCES.group) and obj["kind"] not in (*kinds, *RECORDS):
        raise FieldError("kind", f"must be one of {', '.join(kinds)}")


def _checked_name(obj: Json) -> str:
    """Return the object's name, after checking all the metadata that planning reads."""
    wrapping.check_metadata(obj)
    wrapping.check_name(obj)
    for key, value in (obj["metadata"].get("labels") or {}).items():
        check_label(key, value or "", "metadata.labels")
    return str(obj["metadata"]["name"])


def _key(obj: Json, default: Callable[[], str]) -> Key:
    name = _checked_name(obj)
    namespace = obj["metadata"].get("namespace") or default()
    check_namespace(namespace, "metadata.namespace")
    return Key(namespace, name)


def edited_cluster(stored: Json | None, given: Json, key: Key) -> Json:
    """As `_edited`, for a KubeFedCluster. A document with no spec leaves the stored values."""
    edited = _edited(stored, given, key)
    if stored is None:
        return edited
    if given.get("spec") is None:
        return edited | {name: stored[name] for name in ("spec", VALUES_PROBLEM) if name in stored}
    # How the member is reached is not previewed, so a document need not say.
    return edited | {"spec": {**(stored.get("spec") or {}), "values": dig(given, "spec", "values")}}


def _edited(stored: Json | None, given: Json, key: Key) -> Json:
    """Return the object that the host would store once `given` is applied."""
    before = stored or {"metadata": {}}
    metadata: Json = {"namespace": key.namespace, "name": key.name}
    for part in ("labels", "annotations"):
        metadata[part] = {k: v or "" for k, v in (given["metadata"].get(part) or {}).items()}
    metadata["annotations"].pop(LAST_APPLIED, None)  # an apply writes it anew
    annotations = before["metadata"].get("annotations") or {}
    metadata["annotations"] |= {k: v for k, v in annotations.items() if k in _HOST_ANNOTATIONS}
    metadata |= {k: v for k, v in before["metadata"].items() if k in _HOST_METADATA}
    changed = given.get("spec") != before.get("spec")
    metadata["generation"] = before["metadata"].get("generation", 0) + int(changed)
    return {**given, "metadata": metadata, "status": before.get("status")}
