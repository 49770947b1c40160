"""A policy that has passed every check that needs no cluster."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import orjson

from kubefed_py.api.crds import schema_of
from kubefed_py.api.model import InvalidError, field_path
from kubefed_py.cleanup.models import ApiCall, Comparison, ContextEntry, PolicySpec
from kubefed_py.cleanup.rules import variables
from kubefed_py.cleanup.rules.budget import Budget, DoubtError
from kubefed_py.cleanup.rules.calls import Call
from kubefed_py.cleanup.rules.filters import Filters
from kubefed_py.cleanup.rules.schedule import Schedule
from kubefed_py.objects import Json, Key, nests_deeper
from kubefed_py.rules.placement import Choice, Fleet
from kubefed_py.rules.plan import Limit
from kubefed_py.rules.schema import Flaw, Schema, Sort
from kubefed_py.rules.scopes import is_cluster_scoped
from kubefed_py.rules.snapshot import Problem

ROOTS = ("target", "request", "images")
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_LONGEST_NAME = 63
_LARGEST_SPEC = 2**15
_DEEPEST = 50
_SERVICE = "only the cluster's own API may be called; use urlPath"


@dataclass(frozen=True)
class Policy:
    key: Key
    """Its namespace is the only one that it reaches. A cluster-wide policy has none."""
    spec: PolicySpec
    schedule: Schedule
    match: Filters
    exclude: Filters | None
    choice: Choice | None
    """None if it has no placement."""
    fixed_calls: list[Call]
    """Those that have no variable in their path."""

    @classmethod
    def read(cls, key: Key, given: object) -> "Policy":
        if len(key.name) > _LONGEST_NAME:
            raise InvalidError(f"metadata.name: is over {_LONGEST_NAME} characters; shorten it")
        if nests_deeper(given, _DEEPEST) or _size(given) > _LARGEST_SPEC:
            raise InvalidError(f"spec: is over 32 KiB, or {_DEEPEST} levels deep; split the policy")
        # Ignored, a misspelt field would make the policy delete more.
        for flaw in _schema().flaws({"spec": given}):
            if flaw.sort is Sort.UNKNOWN:
                raise _refusal(flaw)
        spec = PolicySpec.parse(given)
        if spec.host and spec.placement:
            raise InvalidError("spec.placement: a policy with `host: true` has none; remove one")
        choice = Choice.read(spec.placement) if spec.placement else None
        policy = cls(
            key,
            spec,
            Schedule.read(spec.schedule),
            Filters.read(spec.match, "spec.match"),
            Filters.read(spec.exclude, "spec.exclude") if spec.exclude else None,
            None if choice is None or choice.is_blank else choice,
            [],
        )
        policy._check_filters()
        policy._check_expressions()
        return policy

    def comparisons(self, word: str) -> Iterator[tuple[str, Comparison]]:
        """Those under `all` or `any`, each with its field."""
        for index, each in enumerate(getattr(self.spec.conditions, word, None) or []):
            yield f"spec.conditions.{word}[{index}]", each

    def check_target(self) -> None:
        """Only a preview can do without."""
        if self.choice is None and not self.spec.host:
            cure = "set it (`clusterSelector: {}` takes every member), or `host: true`"
            raise InvalidError(f"spec.placement: is required; {cure}")

    def members(self, fleet: Fleet, limit: Limit) -> list[str]:
        if self.choice is None or isinstance(limit, Problem):
            return []
        chosen = (member for member in fleet.values() if self.choice.takes(member))
        return sorted(each.name for each in chosen if limit is None or limit.takes(each))

    def _check_filters(self) -> None:
        matching = self.spec.match.any or []
        for index, each in enumerate((self.spec.exclude and self.spec.exclude.any) or []):
            if each in matching:
                raise InvalidError(f"spec.exclude.any[{index}]: is also in match.any; remove one")
        if not self.key.namespace:
            return
        cure = "remove it, or use a ClusterFleetCleanupPolicy"
        for part in self.match.filters + (self.exclude.filters if self.exclude else []):
            if part.namespaces:
                why = "this policy sees only its own namespace"
                raise InvalidError(f"{part.field}.resources.namespaces: {why}; {cure}")
            for group, _, kind in part.kinds:
                if is_cluster_scoped(kind, None if group == "*" else group):
                    raise InvalidError(
                        f"{part.field}.resources.kinds: {kind} has no namespace; {cure}"
                    )

    def _check_expressions(self) -> None:
        names, budget = list(ROOTS), Budget()
        for index, entry in enumerate(self.spec.context or []):
            field = f"spec.context[{index}]"
            if entry.name in names or not re.fullmatch(r"[-\w.]+", entry.name):
                raise InvalidError(f"{field}.name: is taken, or is not a word; choose another")
            with _at(field):
                _check_entry(entry, names, budget)
                call = entry.api_call
                if call and "{{" not in (call.url_path or ""):
                    self.fixed_calls.append(
                        Call.read(call.url_path, body_of(call), self.key.namespace)
                    )
            names.append(entry.name)
        for field, each in (*self.comparisons("all"), *self.comparisons("any")):
            for part, value in (("key", each.key), ("value", each.value)):
                with _at(f"{field}.{part}"):
                    variables.check(value, names, budget)


def check_top_level(fields: Iterable[str]) -> None:
    """Refuse a policy that has an unknown field beside its spec."""
    for name in fields:
        if name not in _TOP_LEVEL:
            raise _refusal(Flaw(Sort.UNKNOWN, (name,), _TOP_LEVEL))


def body_of(call: ApiCall) -> Json | None:
    """What is POSTed, before its variables are filled in."""
    if call.service is not None:
        raise DoubtError(f"apiCall.service is refused: {_SERVICE}")
    return {each.key: each.value for each in call.data or []} if call.method == "POST" else None


def _check_entry(entry: ContextEntry, names: list[str], budget: Budget) -> None:
    usable = "variable, apiCall or globalReference"
    if entry.config_map is not None or entry.image_registry is not None:
        source = "imageRegistry" if entry.config_map is None else "configMap"
        raise DoubtError(f"{source} is not allowed in a cleanup policy; use {usable}")
    sources = [each for each in (entry.variable, entry.api_call, entry.global_reference) if each]
    if len(sources) != 1:
        raise DoubtError(f"needs exactly one of {usable}")
    if entry.api_call:
        body_of(entry.api_call)
    variables.check(sources[0].to_json(), names, budget)
    if path := sources[0].jmes_path:
        on_context = entry.variable is not None and entry.variable.value is None
        variables.check_path(path, names, budget, on_context=on_context)


@contextmanager
def _at(field: str) -> Iterator[None]:
    try:
        yield
    except DoubtError as error:
        raise InvalidError(f"{field}: {error}") from None
    except RecursionError:
        raise InvalidError(f"{field}: has an expression that is too long; split it") from None


@cache
def _schema() -> Schema:
    return Schema({"properties": {"spec": schema_of(PolicySpec)}}, {})


def _refusal(flaw: Flaw) -> InvalidError:
    return InvalidError(f"{field_path(flaw.path)}: {flaw.problem}")


def _size(value: object) -> int:
    try:
        return len(orjson.dumps(value))
    except orjson.JSONEncodeError:
        raise InvalidError("spec: holds a number or text that JSON cannot; quote it") from None
