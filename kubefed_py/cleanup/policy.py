"""Reading a policy's spec, with every check that needs no cluster."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import orjson

from kubefed_py.api.conditions import Condition
from kubefed_py.api.crds import schema_of
from kubefed_py.api.model import FieldError, field_path
from kubefed_py.cleanup.calls import ApiRequest
from kubefed_py.cleanup.expressions import variables
from kubefed_py.cleanup.expressions.budget import Budget, PolicyEvaluationError
from kubefed_py.cleanup.filters import CompiledFilters
from kubefed_py.cleanup.models import ApiCall, Comparison, ContextEntry, PolicySpec
from kubefed_py.cleanup.schedule import CronSchedule
from kubefed_py.federate.offline_types import is_cluster_scoped
from kubefed_py.fields.schema import Schema, Violation, ViolationType
from kubefed_py.objects import Json, Key, nests_deeper
from kubefed_py.plan.namespaces import NamespacePlacement
from kubefed_py.plan.placement import Fleet, Placement, refuse_choice

ROOTS = ("target", "request", "images")
"""The built-in variables."""
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_LONGEST_NAME = 63
_LARGEST_SPEC = 2**15
_DEEPEST = 50
_SERVICE = "only the cluster's own API may be called; use urlPath"


@dataclass(frozen=True)
class Policy:
    """A valid cleanup policy."""

    key: Key
    """Its namespace is the only one that it reaches. A cluster-wide policy has none."""
    spec: PolicySpec
    schedule: CronSchedule
    match: CompiledFilters
    exclude: CompiledFilters | None
    placement: Placement | None
    """None if it has no placement."""

    @classmethod
    def read(cls, key: Key, given: object) -> "Policy":
        """Return the policy with this spec, or raise InvalidError."""
        if len(key.name) > _LONGEST_NAME:
            raise FieldError("metadata.name", f"is over {_LONGEST_NAME} characters; shorten it")
        if nests_deeper(given, _DEEPEST) or _size(given) > _LARGEST_SPEC:
            raise FieldError("spec", f"is over 32 KiB, or {_DEEPEST} levels deep; split the policy")
        # Ignored, a misspelt field would make the policy delete more.
        for violation in _schema().violations({"spec": given}):
            if violation.type is ViolationType.UNKNOWN:
                raise FieldError(field_path(violation.path), violation.problem)
        spec = PolicySpec.parse(given)
        if spec.host and spec.placement:
            raise FieldError("spec.placement", "a policy with `host: true` has none; remove one")
        if spec.placement:
            refuse_choice(spec.placement, "spec.placement", "list the members, or select them")
        placement = Placement.read(spec.placement) if spec.placement else None
        policy = cls(
            key,
            spec,
            CronSchedule.read(spec.schedule),
            CompiledFilters.read(spec.match, "spec.match"),
            CompiledFilters.read(spec.exclude, "spec.exclude") if spec.exclude else None,
            None if placement is None or placement.is_blank else placement,
        )
        policy._check_filters()
        policy._check_expressions()
        return policy

    @property
    def fixed_calls(self) -> list[ApiRequest]:
        """The requests of the context that have no variable in their path."""
        calls = (_fixed_call(entry, self.key.namespace) for entry in self.spec.context or [])
        return [call for call in calls if call]

    def comparisons(self, word: str) -> Iterator[tuple[str, Comparison]]:
        """Yield the conditions under `all` or `any`, each with its field."""
        for index, each in enumerate(getattr(self.spec.conditions, word, None) or []):
            yield f"spec.conditions.{word}[{index}]", each

    def check_target(self) -> None:
        """Raise unless the policy says where it runs. Only a preview can do without that."""
        if self.placement is None and not self.spec.host:
            cure = "set it (`clusterSelector: {}` takes every member), or `host: true`"
            raise FieldError("spec.placement", f"is required; {cure}")

    def members(self, fleet: Fleet, namespace_placement: NamespacePlacement) -> list[str]:
        """Return the members that both the policy and its namespace select."""
        if self.placement is None or isinstance(namespace_placement, Condition):
            return []
        members = [each for each in fleet.values() if self.placement.takes(each)]
        if namespace_placement is not None:
            members = [each for each in members if namespace_placement.takes(each)]
        return sorted(each.name for each in members)

    def _check_filters(self) -> None:
        matching = self.spec.match.any or []
        for index, each in enumerate((self.spec.exclude and self.spec.exclude.any) or []):
            if each in matching:
                raise FieldError(f"spec.exclude.any[{index}]", "is also in match.any; remove one")
        if not self.key.namespace:
            return
        cure = "remove it, or use a ClusterFleetCleanupPolicy"
        for part in self.match.filters + (self.exclude.filters if self.exclude else []):
            if part.namespaces:
                why = "this policy sees only its own namespace"
                raise FieldError(f"{part.field}.resources.namespaces", f"{why}; {cure}")
            for group, _, kind in part.kinds:
                if is_cluster_scoped(kind, None if group == "*" else group):
                    raise FieldError(
                        f"{part.field}.resources.kinds", f"{kind} has no namespace; {cure}"
                    )

    def _check_expressions(self) -> None:
        names = list(ROOTS)
        budget = Budget()
        for index, entry in enumerate(self.spec.context or []):
            field = f"spec.context[{index}]"
            if entry.name in names or not re.fullmatch(r"[-\w.]+", entry.name):
                raise FieldError(f"{field}.name", "is taken, or is not a word; choose another")
            with _at(field):
                _check_entry(entry, names, budget)
                _fixed_call(entry, self.key.namespace)
            names.append(entry.name)
        for field, each in (*self.comparisons("all"), *self.comparisons("any")):
            for part, value in (("key", each.key), ("value", each.value)):
                with _at(f"{field}.{part}"):
                    variables.check(value, names, budget)


def check_top_level(fields: Iterable[str]) -> None:
    """Refuse a policy that has an unknown field beside its spec."""
    for name in fields:
        if name not in _TOP_LEVEL:
            violation = Violation(ViolationType.UNKNOWN, (name,), _TOP_LEVEL)
            raise FieldError(field_path(violation.path), violation.problem)


def body_of(call: ApiCall) -> Json | None:
    """Return the body of a POST, before substitution. Raise for a call to a service."""
    if call.service is not None:
        raise PolicyEvaluationError(f"apiCall.service is refused: {_SERVICE}")
    return {each.key: each.value for each in call.data or []} if call.method == "POST" else None


def _fixed_call(entry: ContextEntry, fence: str) -> ApiRequest | None:
    """Return the entry's request if its path has no variable. Raise if it is not allowed."""
    call = entry.api_call
    if call is None or "{{" in (call.url_path or ""):
        return None
    return ApiRequest.read(call.url_path, body_of(call), fence)


def _check_entry(entry: ContextEntry, names: list[str], budget: Budget) -> None:
    usable = "variable, apiCall or globalReference"
    if entry.config_map is not None or entry.image_registry is not None:
        source = "imageRegistry" if entry.config_map is None else "configMap"
        raise PolicyEvaluationError(f"{source} is not allowed in a cleanup policy; use {usable}")
    sources = [each for each in (entry.variable, entry.api_call, entry.global_reference) if each]
    if len(sources) != 1:
        raise PolicyEvaluationError(f"needs exactly one of {usable}")
    if entry.api_call:
        body_of(entry.api_call)
    variables.check(sources[0].to_json(), names, budget)
    if path := sources[0].jmes_path:
        on_context = entry.variable is not None and entry.variable.value is None
        variables.check_path(path, names, budget, on_context=on_context)


@contextmanager
def _at(field: str) -> Iterator[None]:
    """Turn an evaluation error in the block into an error of this field."""
    try:
        yield
    except PolicyEvaluationError as error:
        raise FieldError(field, str(error)) from None
    except RecursionError:
        raise FieldError(field, "has an expression that is too long; split it") from None


@cache
def _schema() -> Schema:
    return Schema({"properties": {"spec": schema_of(PolicySpec)}}, {})


def _size(value: object) -> int:
    try:
        return len(orjson.dumps(value))
    except orjson.JSONEncodeError:
        raise FieldError("spec", "holds a number or text that JSON cannot; quote it") from None
