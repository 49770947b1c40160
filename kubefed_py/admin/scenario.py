"""The world as it would be once some files are applied, and the plan of each object in them.

Nothing here talks to a cluster. `admin.stored` reads the world that a host holds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.api.defaults import DEFAULT_TYPES
from kubefed_py.api.model import InvalidError, check_namespace
from kubefed_py.api.scheduling import PREFERENCES, PreferenceSpec
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.manifests.reader import Document, Manifests
from kubefed_py.objects import Json, Key, Resource, dig, group_of
from kubefed_py.rules import federate
from kubefed_py.rules.plan import Plan
from kubefed_py.rules.selectors import check_label
from kubefed_py.rules.snapshot import Snapshot
from kubefed_py.rules.targets import presumed_type
from kubefed_py.rules.upgrade import OLD_GROUPS, RECORDS
from kubefed_py.rules.world import Planned, World

_OWN = (CLUSTERS, TYPE_CONFIGS, CONFIGS, PREFERENCES)
_KEPT_BY_HOST = ("uid", "finalizers", "deletionTimestamp")
_NOTED_ON_HOST = (
    *names.MEMBER_ANNOTATIONS,
    names.RELEASED_BY_ANNOTATION,
    names.SENSITIVE_ANNOTATION,
)


class Item(NamedTuple):
    """A federated document."""

    document: Document
    planned: Planned

    @property
    def kind(self) -> FederatedType:
        return self.planned.kind

    @property
    def snapshot(self) -> Snapshot:
        return self.planned.snapshot

    @property
    def plan(self) -> Plan:
        return self.planned.plan


def holds_fleet(manifests: Manifests) -> bool:
    """Whether the input names members, so that no host is needed."""
    return any(_is(document.obj, CLUSTERS) for document in manifests.documents)


def offline_world(system_namespace: str = names.SYSTEM_NAMESPACE) -> World:
    """A new host, with no members."""
    config = ConfigSpec(scope="Cluster")
    return World(config, list(DEFAULT_TYPES), system_namespace=system_namespace, offline=True)


@dataclass
class Edits:
    """The input, sorted by kind. What is wrong with a document is added to `manifests`."""

    manifests: Manifests
    types: list[FederatedType]
    clusters: dict[str, Document] = field(default_factory=dict)
    preferences: dict[Key, Document] = field(default_factory=dict)
    objects: dict[tuple[FederatedType, Key], Document] = field(default_factory=dict)
    retyped: list[FederatedType] = field(default_factory=list)
    """The types whose FederatedTypeConfig is in the input."""

    @classmethod
    def read(cls, manifests: Manifests, base: World, namespace: Callable[[], str]) -> "Edits":
        """`namespace` is asked for documents that name none. Only the types of `base` matter."""
        edits = cls(manifests, list(base.types))
        for document in sorted(manifests.documents, key=lambda d: not _is(d.obj, TYPE_CONFIGS)):
            try:
                edits._add(document, base, namespace)
            except InvalidError as error:
                manifests.refuse(document, str(error))
        return edits

    def applied_to(self, base: World) -> World:
        """A document replaces the stored object's spec, labels and annotations."""
        by_name = {kind.name: stored for kind, stored in base.objects.items()}
        objects = {kind: dict(by_name.get(kind.name, {})) for kind in self.types}
        for (kind, key), document in self.objects.items():
            stored = objects.setdefault(kind, {})
            stored[key] = _edited(stored.get(key), document.obj, key)
        clusters, preferences = dict(base.clusters), dict(base.preferences)
        for name, document in self.clusters.items():
            key = Key(base.system_namespace, name)
            clusters[name] = _edited(clusters.get(name), document.obj, key)
        for key, document in self.preferences.items():
            preferences[key] = _edited(preferences.get(key), document.obj, key)
        return replace(
            base, types=self.types, clusters=clusters, objects=objects, preferences=preferences
        )

    def _add(self, document: Document, base: World, namespace: Callable[[], str]) -> None:
        obj = document.obj
        if _is(obj, TYPE_CONFIGS):
            _name(obj)
            configured = FederatedType.read(obj)
            self.types = [*(t for t in self.types if t.name != configured.name), configured]
            self.retyped.append(configured)
        elif _is(obj, CLUSTERS):
            name = _name(obj)
            self._supersede(self.clusters.get(name), document)
            self.clusters[name] = document
        elif _is(obj, PREFERENCES):
            key = _key(obj, namespace)
            PreferenceSpec.parse(obj.get("spec"))
            self._supersede(self.preferences.get(key), document)
            self.preferences[key] = document
        elif kind := self._type_of(obj, base):
            key = _key(obj, namespace) if kind.federated.namespaced else Key("", _name(obj))
            self._supersede(self.objects.get((kind, key)), document)
            self.objects[kind, key] = document
        else:
            _check_spelling(obj)
            self.manifests.warn(document, "is skipped: it is not a federated object")

    def _type_of(self, obj: Json, base: World) -> FederatedType | None:
        group = group_of(obj)
        for kind in self.types:
            if _is(obj, kind.federated):
                if obj["apiVersion"] != kind.federated.api_version:
                    raise InvalidError(f"apiVersion: must be {kind.federated.api_version}")
                return kind
        if group in OLD_GROUPS:
            raise InvalidError("apiVersion: is of an old KubeFed API; run `kubefedctl convert`")
        looks_federated = obj["kind"].startswith("Federated") and (
            dig(obj, "spec", "placement") or dig(obj, "spec", "template")
        )
        if group != names.TYPES_GROUP and not looks_federated:
            return None
        if not obj["kind"].startswith("Federated"):
            raise InvalidError(f"kind: must start with Federated in {names.TYPES_GROUP}")
        usual = next((t.federated for t in self.types if t.federated.kind == obj["kind"]), None)
        if usual and not (base.offline and dig(obj, "spec", "template", "apiVersion")):
            raise InvalidError(f"apiVersion: must be {usual.api_version}")
        if not base.offline:
            target = obj["kind"].removeprefix("Federated")
            raise InvalidError(
                f"kind: is not enabled on the host; run `kubefedctl enable {target}`"
            )
        return presumed_type(obj)

    def _supersede(self, earlier: Document | None, document: Document) -> None:
        if earlier:
            self.manifests.warn(earlier, f"is given again at {document.where()}, which counts")


@dataclass(frozen=True)
class Scenario:
    edits: Edits
    world: World
    """With the edits applied. It has the `fleet` and the `types`."""

    @classmethod
    def of(cls, edits: Edits, base: World) -> "Scenario":
        return cls(edits, edits.applied_to(base))

    @classmethod
    def offline(
        cls,
        manifests: Manifests,
        namespace: Callable[[], str] = lambda: "default",
        system_namespace: str = names.SYSTEM_NAMESPACE,
    ) -> "Scenario":
        base = offline_world(system_namespace)
        return cls.of(Edits.read(manifests, base, namespace), base)

    def items(self) -> Iterator[Item]:
        """In the input's order. A plan's problem and faults are the caller's to report."""
        for (kind, key), document in self.edits.objects.items():
            yield Item(document, self.world.plan(kind, key))

    def warn_of_idle_preferences(self) -> None:
        """A slip in a name or in `targetKind` would otherwise pass in silence."""
        edits = self.edits
        driven = {key for kind, key in edits.objects if self.world.preference(kind, key)}
        for key in edits.preferences.keys() - driven:
            edits.manifests.warn(edits.preferences[key], "drives no object in the input")

    def notes(self) -> list[str]:
        """What was assumed for lack of a host."""
        world = self.world
        unlimited = {
            key.namespace
            for kind, key in self.edits.objects
            if kind.target.namespaced and world.federated_namespace(key.namespace) is None
        }
        return [
            f"the input has no FederatedNamespace {name}, so that namespace sets no limit"
            for name in sorted(unlimited if world.offline else ())
        ]


def _is(obj: Json, resource: Resource) -> bool:
    return obj["kind"] == resource.kind and group_of(obj) == resource.group


def _check_spelling(obj: Json) -> None:
    """A member or a preference that is silently left out would change every result."""
    group, kinds = group_of(obj), [each.kind for each in _OWN]
    for resource in _OWN:
        if obj["kind"] == resource.kind and group != resource.group:
            raise InvalidError(f"apiVersion: must be {resource.api_version}")
    if group in (names.CORE_GROUP, PREFERENCES.group) and obj["kind"] not in (*kinds, *RECORDS):
        raise InvalidError(f"kind: must be one of {', '.join(kinds)}")


def _name(obj: Json) -> str:
    """Checks all the metadata that planning reads."""
    federate.check(obj)
    if problem := federate.name_problem(obj):
        raise InvalidError(f"metadata.name: {problem}")
    for key, value in (obj["metadata"].get("labels") or {}).items():
        check_label(key, value or "", "metadata.labels")
    return str(obj["metadata"]["name"])


def _key(obj: Json, default: Callable[[], str]) -> Key:
    name = _name(obj)
    namespace = obj["metadata"].get("namespace") or default()
    check_namespace(namespace, "metadata.namespace")
    return Key(namespace, name)


def _edited(stored: Json | None, given: Json, key: Key) -> Json:
    before = stored or {"metadata": {}}
    metadata: Json = {"namespace": key.namespace, "name": key.name}
    for part in ("labels", "annotations"):
        metadata[part] = {k: v or "" for k, v in (given["metadata"].get(part) or {}).items()}
    noted = before["metadata"].get("annotations") or {}
    metadata["annotations"] |= {k: v for k, v in noted.items() if k in _NOTED_ON_HOST}
    metadata |= {k: v for k, v in before["metadata"].items() if k in _KEPT_BY_HOST}
    changed = given.get("spec") != before.get("spec")
    metadata["generation"] = before["metadata"].get("generation", 0) + changed
    return {**given, "metadata": metadata, "status": before.get("status")}
