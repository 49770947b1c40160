"""From the objects of a build to the Federated* objects that deliver them."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace

from kubefed_py.api import names
from kubefed_py.api.federated import MOST_IGNORED_FIELDS
from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.api.target_names import annotations_for, federated_name
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply import ordering
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.built import Built, OrderStep, asks_to_be_kept, describe
from kubefed_py.delivery.expressions import CustomHealthCheck, health_of
from kubefed_py.delivery.ignoring import IgnoreRules
from kubefed_py.delivery.models import (
    CONTROLLER_ANNOTATIONS,
    DeliveryKey,
    DeliverySpec,
    has_flux_option,
)
from kubefed_py.errors import some_of
from kubefed_py.federate import wrapping
from kubefed_py.federate.offline_types import WrappedKind, type_among
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan import pointers
from kubefed_py.plan.naming import read_naming

_TEMPLATE = ("spec", "template")
# They mean something only on a federated object, so a plain manifest's are put there too.
_LIFTED = (
    names.ORPHAN_ANNOTATION,
    names.RECREATE_ANNOTATION,
    names.DISPOSABLE_ANNOTATION,
    names.SENSITIVE_ANNOTATION,
)


class NotEnabledError(InvalidError):
    """The host does not propagate some kinds."""

    def __init__(self, kinds: Iterable[WrappedKind], state: str = "not enabled") -> None:
        self.kinds = sorted(kinds, key=lambda each: each.name)
        named = {each.name: each.kind for each in self.kinds}
        listed = some_of(dict.fromkeys(named.values()))
        subject = f"{listed} {'is' if len(named) == 1 else 'are'}"
        super().__init__(f"{subject} {state} (run `kubefedctl enable {' '.join(named)}`)")


def enabled_type(types: Iterable[FederatedType], obj: Json) -> FederatedType:
    """Return the type that wraps `obj`, or of which it is a federated object."""
    if found := type_among(types, obj):
        return found
    if names.is_our_group((wrapped := WrappedKind.of(obj)).group):
        raise InvalidError("belongs on the host, not in members; apply it with kubectl")
    raise NotEnabledError([wrapped])


@dataclass(frozen=True)
class Compiler:
    """Wraps manifests in federated objects, with one delivery's placement and labels."""

    type_of: Callable[[Json], FederatedType]
    placement: Json | None
    owner: DeliveryKey | None = None
    """Its namespace is also that of objects which name none."""
    force: bool = False
    released_by: str | None = None
    secret_variables: Set[str] = frozenset()
    is_sensitive: bool = False
    """Whether every object may hold a secret value."""
    ignore_rules: IgnoreRules | None = None
    health: Sequence[CustomHealthCheck] = ()

    def following(self, spec: DeliverySpec) -> "Compiler":
        """Return a compiler that also applies the spec's `force`, `ignore` and health checks."""
        ignore_rules = IgnoreRules(spec.ignore) if spec.ignore else None
        health = spec.health_check_exprs or ()
        return replace(self, force=spec.force, ignore_rules=ignore_rules, health=health)

    def compile(self, build: Sequence[Built]) -> Objects:
        """Return the federated objects, namespaces first. Raises InvalidError if one is bad."""
        namespaces: Objects = {}
        others: Objects = {}
        steps: dict[Address, OrderStep] = {}
        not_enabled: list[WrappedKind] = []
        for built in build:
            try:
                wrapping.check_metadata(built.obj)
                kind = self.type_of(built.obj)
                obj = self._federated(kind, built)
                address = Address(kind.federated, Key.of(obj))
                objects = namespaces if kind.is_namespace else others
                if address in objects:
                    raise InvalidError(f"is in the build twice, as {address.shown(obj)}; keep one")
                objects[address] = obj
                if built.step:
                    steps[address] = built.step
            except NotEnabledError as error:
                not_enabled += error.kinds
            except InvalidError as error:
                raise InvalidError(f"{describe(built.obj)}: {error}") from None
        if not_enabled:
            raise NotEnabledError(not_enabled)
        return namespaces | ordering.linked(others, steps)

    def _federated(self, kind: FederatedType, built: Built) -> Json:
        """Return the federated object that delivers one manifest."""
        given = built.obj["metadata"]
        if problem := wrapping.name_problem(built.obj):
            raise FieldError("metadata.name", problem)
        if built.obj["kind"] == kind.federated.kind:
            spec, per_member = _federated_spec(built)
            own = {
                field: {
                    k: v or ""
                    for k, v in (given.get(field) or {}).items()
                    if k not in CONTROLLER_ANNOTATIONS
                }
                for field in ("labels", "annotations")
            }
        else:
            spec = {"template": _template(kind, built.obj), **(built.spec or {})}
            per_member = built.per_member
            annotations = given.get("annotations") or {}
            own = {
                "labels": {},
                "annotations": {k: annotations[k] for k in _LIFTED if annotations.get(k)},
            }
            own["annotations"] |= annotations_for(given["name"])
            if built.is_kept or asks_to_be_kept(built.obj):
                own["annotations"][names.ORPHAN_ANNOTATION] = "true"
        if self.placement is not None and "placement" not in spec:
            spec["placement"] = self.placement
            if self.owner and self.placement.get("count"):
                own["annotations"][names.CHOSEN_BY_ANNOTATION] = str(self.owner)
        if per_member:
            operations = [
                {"path": pointers.spell(map(str, at)), "valueTemplate": text}
                for at, text in per_member
            ]
            for_all = {"clusterSelector": {}, "clusterOverrides": operations}
            spec["overrides"] = [for_all, *(spec.get("overrides") or [])]
        if self.owner:
            own["labels"] |= self.owner.labels
        if self.force or has_flux_option({"metadata": own, "spec": spec}, "force", "enabled"):
            own["annotations"][names.RECREATE_ANNOTATION] = "true"
        if self.is_sensitive or not self.secret_variables.isdisjoint(built.used):
            own["annotations"][names.SENSITIVE_ANNOTATION] = "true"
        own["annotations"] |= built.annotations or {}
        if self.released_by:
            own["annotations"][names.RELEASED_BY_ANNOTATION] = self.released_by
        namespace = given.get("namespace") or (self.owner.namespace if self.owner else "")
        key = Key(given["name"] if kind.is_namespace else namespace, federated_name(given["name"]))
        annotated = own["annotations"].get(names.TARGET_NAME_ANNOTATION)
        name, failure = read_naming(kind.target, key.name, annotated, None)
        if failure:
            raise InvalidError(failure.message)
        if health := health_of(kind.target, self.health):
            spec["health"] = spec.get("health") or health.to_json()
        copy = _copy(kind, kind.copy_key(key, name), spec)
        if self.ignore_rules and (paths := self.ignore_rules.fields_of(copy)):
            spec["ignoreFields"] = _merged(spec.get("ignoreFields") or [], paths)
        obj = kind.federated.manifest(key, {k: v for k, v in own.items() if v}, spec=spec)
        if not key.namespace:
            obj["metadata"].pop("namespace", None)
        return obj


def _template(kind: FederatedType, obj: Json) -> Json:
    """Return a manifest as a template. Unlike `federate`, keep what a cluster might have set."""
    metadata = {k: v for k, v in obj["metadata"].items() if k not in ("name", "namespace")}
    template = {k: v for k, v in obj.items() if k not in ("kind", "metadata", "status")}
    if template["apiVersion"] == kind.target.api_version:
        del template["apiVersion"]
    return {"metadata": metadata, **template} if metadata else template


def _copy(kind: FederatedType, key: Key, spec: Json) -> Json:
    """Return as much of the object in a member as a target looks at."""
    metadata = {part: dig(spec, "template", "metadata", part) for part in ("labels", "annotations")}
    namespace = key.namespace if kind.target.namespaced else ""
    return {
        "apiVersion": dig(spec, "template", "apiVersion") or kind.target.api_version,
        "kind": kind.target.kind,
        "metadata": {"name": key.name, "namespace": namespace, **metadata},
    }


def _merged(own: object, paths: list[str]) -> list[object]:
    """Return an object's own `ignoreFields`, and after them those of `paths` that it lacks."""
    if not isinstance(own, list):
        raise FieldError("spec.ignoreFields", "must be a list")
    merged = [*own, *(path for path in paths if path not in own)]
    if len(merged) > MOST_IGNORED_FIELDS:
        raise InvalidError(
            f"spec.ignore gives it over {MOST_IGNORED_FIELDS} paths; narrow the rules' targets"
        )
    return merged


def _federated_spec(built: Built) -> tuple[Json, list[tuple[Steps, str]]]:
    """Return the spec and per-member values of a manifest that is already a federated object."""
    spec = built.obj.get("spec")
    if not isinstance(spec, dict) or not isinstance(spec.get("overrides"), list | None):
        raise FieldError("spec", "must be a map, in which overrides is a list")
    for path, _ in built.per_member:
        if path[:2] != _TEMPLATE or path == _TEMPLATE:
            raise FieldError(field_path(path), "only the template can differ by member")
    return dict(spec), [(path[2:], text) for path, text in built.per_member]
