"""From the objects of a build to the Federated* objects that deliver them."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError, field_path
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.models import (
    EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    INHERITED_ANNOTATION,
    NAME_LABEL,
    NAMESPACE_LABEL,
)
from kubefed_py.delivery.rules import markers
from kubefed_py.delivery.rules.substitution import Built, describe
from kubefed_py.manifests.composer import Steps
from kubefed_py.objects import Json, Key, group_of
from kubefed_py.rules import federate
from kubefed_py.rules.conditions import some_of

_TEMPLATE = ("spec", "template")
# The controller's own, which come along when a federated object is saved from a host.
_NOTES = (
    *names.MEMBER_ANNOTATIONS,
    names.RECORD_ANNOTATION,
    names.RELEASED_BY_ANNOTATION,
    names.STEERING_ANNOTATION,
    EMPTIED_ANNOTATION,
    FORMER_OWNER_ANNOTATION,
    INHERITED_ANNOTATION,
)
# They mean something only on a federated object, so a plain manifest's are put there too.
_LIFTED = (
    names.ORPHAN_ANNOTATION,
    names.RECREATE_ANNOTATION,
    names.DISPOSABLE_ANNOTATION,
    names.SENSITIVE_ANNOTATION,
)


class NotEnabledError(InvalidError):
    """The host does not propagate a kind."""


class Item(NamedTuple):
    """A federated object, and its type."""

    kind: FederatedType
    obj: Json

    @property
    def key(self) -> Key:
        return Key.of(self.obj)

    def __str__(self) -> str:
        return describe(self.obj)


def enabled_type(types: Iterable[FederatedType], obj: Json) -> FederatedType:
    """The type that wraps `obj`, or of which it is a federated object."""
    group, kind = group_of(obj), obj["kind"]
    for each in types:
        if (group, kind) in ((side.group, side.kind) for side in (each.target, each.federated)):
            return each
    if group == names.TYPES_GROUP:
        group, kind = "", kind.removeprefix("Federated")
    elif names.is_our_group(group):
        raise InvalidError("belongs on the host, not in members; apply it with kubectl")
    name = f"{kind.lower()}.{group}" if group else kind.lower()
    raise NotEnabledError(f"{kind} is not enabled (run `kubefedctl enable {name}`)")


@dataclass(frozen=True)
class Compiler:
    type_of: Callable[[Json], FederatedType]
    placement: Json | None
    owner: Key | None = None
    """Its namespace is also that of objects which name none."""
    force: bool = False
    released_by: str | None = None
    secret_variables: Set[str] = frozenset()

    def compile(self, build: Sequence[Built]) -> list[Item]:
        """Namespaces come first. Raises InvalidError unless every object can be delivered."""
        items: dict[tuple[str, Key], Item] = {}
        not_enabled = set()
        for built in build:
            try:
                federate.check(built.obj)
                item = self._item(self.type_of(built.obj), built)
                if items.setdefault((item.kind.name, item.key), item) is not item:
                    raise InvalidError(f"is in the build twice, as {item}; keep one")
            except NotEnabledError as error:
                not_enabled.add(str(error))
            except InvalidError as error:
                raise InvalidError(f"{describe(built.obj)}: {error}") from None
        if not_enabled:
            raise NotEnabledError(some_of(sorted(not_enabled)))
        return sorted(items.values(), key=lambda item: not item.kind.is_namespace)

    def _item(self, kind: FederatedType, built: Built) -> Item:
        given = built.obj["metadata"]
        if problem := federate.name_problem(built.obj):
            raise InvalidError(f"metadata.name: {problem}")
        if built.obj["kind"] == kind.federated.kind:
            spec, per_member = _federated_spec(built)
            own = {
                field: {k: v or "" for k, v in (given.get(field) or {}).items() if k not in _NOTES}
                for field in ("labels", "annotations")
            }
        else:
            spec, per_member = {"template": _template(kind, built.obj)}, built.per_member
            notes = given.get("annotations") or {}
            own = {"labels": {}, "annotations": {k: notes[k] for k in _LIFTED if notes.get(k)}}
        if self.placement is not None:
            spec.setdefault("placement", self.placement)
        if per_member:
            operations = [{"path": _pointer(at), "valueTemplate": text} for at, text in per_member]
            for_all = {"clusterSelector": {}, "clusterOverrides": operations}
            spec["overrides"] = [for_all, *(spec.get("overrides") or [])]
        if self.owner:
            own["labels"] |= {NAME_LABEL: self.owner.name, NAMESPACE_LABEL: self.owner.namespace}
        if self.force or markers.is_marked({"metadata": own, "spec": spec}, "force", "enabled"):
            own["annotations"][names.RECREATE_ANNOTATION] = "true"
        if not self.secret_variables.isdisjoint(built.used):
            own["annotations"][names.SENSITIVE_ANNOTATION] = "true"
        if self.released_by:
            own["annotations"][names.RELEASED_BY_ANNOTATION] = self.released_by
        namespace = given.get("namespace") or (self.owner.namespace if self.owner else "")
        key = Key(given["name"] if kind.is_namespace else namespace, given["name"])
        obj = kind.federated.manifest(key, {k: v for k, v in own.items() if v}, spec=spec)
        if not key.namespace:
            obj["metadata"].pop("namespace", None)
        return Item(kind, obj)


def _template(kind: FederatedType, obj: Json) -> Json:
    """Unlike `federate`, this strips nothing that a cluster might have set: a person wrote it."""
    metadata = {k: v for k, v in obj["metadata"].items() if k not in ("name", "namespace")}
    template = {k: v for k, v in obj.items() if k not in ("kind", "metadata", "status")}
    if template["apiVersion"] == kind.target.api_version:
        del template["apiVersion"]
    return {"metadata": metadata, **template} if metadata else template


def _federated_spec(built: Built) -> tuple[Json, list[tuple[Steps, str]]]:
    """Of an object that was written in federated form, to have overrides of its own."""
    spec = built.obj.get("spec")
    if not isinstance(spec, dict) or not isinstance(spec.get("overrides"), list | None):
        raise InvalidError("spec: must be a map, in which overrides is a list")
    for path, _ in built.per_member:
        if path[:2] != _TEMPLATE or path == _TEMPLATE:
            raise InvalidError(f"{field_path(path)}: only the template can differ by member")
    return dict(spec), [(path[2:], text) for path, text in built.per_member]


def _pointer(path: Steps) -> str:
    return "".join(f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in path)
