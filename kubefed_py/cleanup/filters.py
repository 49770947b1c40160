"""A policy's `match` and `exclude`: which objects they take, and which lists hold those."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubefed_py.api.model import FieldError
from kubefed_py.api.selectors import LabelSelector, Selector, check_label
from kubefed_py.cleanup import models
from kubefed_py.cleanup.expressions.budget import Budget
from kubefed_py.cleanup.expressions.patterns import fits, fits_any, is_wild
from kubefed_py.objects import Json, Key, Resource, dig

Labels = Mapping[str, str]
Catalog = Mapping[Resource, bool]
"""The types that a cluster can list and delete, and whether each is the preferred version."""

_KIND = re.compile(r"(?:(?:([^/]*)/)?(v[0-9][^/]*|[^/]*[*?][^/]*)/)?([A-Z*?][^/]*)")
_LONGEST_KIND = 400
_WILDCARD = re.compile("[*?]")


class KindPattern(NamedTuple):
    """An entry of `kinds`. Each part may have wildcards."""

    group: str
    version: str
    kind: str

    @classmethod
    def read(cls, text: str, field: str) -> "KindPattern":
        if len(text) > _LONGEST_KIND or not (found := _KIND.fullmatch(text)):
            raise FieldError(
                field,
                f"{text!r} must be Kind, version/Kind or group/version/Kind, "
                "such as apps/v1/Deployment",
            )
        return cls("*" if found[1] is None else found[1], found[2] or "*", found[3])

    def matches(self, resource: Resource, budget: Budget) -> bool:
        parts = (
            (self.kind, resource.kind),
            (self.version, resource.version),
            (self.group, resource.group),
        )
        return all(part == "*" or fits(part, actual, budget) for part, actual in parts)

    def resolve(self, catalog: Catalog, budget: Budget) -> list[Resource]:
        """Return one version from each group. As in kubectl, the core group hides the others."""
        budget.spend(len(catalog) // 16)
        found = [each for each in catalog if each.kind == self.kind and self.matches(each, budget)]
        # The preferred version sorts last, and so wins.
        best = {each.group: each for each in sorted(found, key=lambda each: catalog[each])}
        return [best[""]] if "" in best else list(best.values())


class FilterInput(NamedTuple):
    """An object to match, with what a filter needs beside it."""

    resource: Resource
    obj: Json
    namespace_labels: Callable[[], Labels]
    budget: Budget


@dataclass(frozen=True)
class _WildSelector:
    """A label selector whose `matchLabels` may have wildcards."""

    pairs: Labels
    expressions: Selector

    @classmethod
    def read(cls, given: LabelSelector, field: str) -> "_WildSelector":
        pairs = given.match_labels or {}
        for key, value in pairs.items():
            check_label(_WILDCARD.sub("x", key), _WILDCARD.sub("x", value), f"{field}.matchLabels")
        return cls(pairs, Selector.read(given.model_copy(update={"match_labels": None}), field))

    def matches(self, labels: Labels, budget: Budget) -> bool:
        budget.spend(len(self.expressions.terms))
        return self.expressions.matches(labels) and _has_pairs(self.pairs, labels, budget)


@dataclass(frozen=True)
class CompiledFilter:
    """One valid filter. `field` is its path in the policy, and an empty one matches nothing."""

    field: str
    is_empty: bool
    kinds: list[KindPattern]
    names: list[str]
    namespaces: list[str]
    annotations: Labels
    selector: _WildSelector | None
    namespace_selector: _WildSelector | None

    @classmethod
    def read(cls, given: models.ResourceFilter, field: str) -> "CompiledFilter":
        written = given.to_json()
        for name in ("subjects", "roles", "clusterRoles"):
            if written.get(name):
                raise FieldError(f"{field}.{name}", "no user is behind a cleanup; remove it")
        spec = given.resources or models.ResourceDescription()
        at = f"{field}.resources"
        if spec.name and spec.names:
            raise FieldError(at, "has both name and names; keep names")
        own, of_namespace = spec.selector, spec.namespace_selector
        if own and not (own.match_labels or own.match_expressions):
            raise FieldError(f"{at}.selector", "is empty; fill it in, or remove it")
        return cls(
            field,
            not any(spec.to_json().values()) and of_namespace is None,
            [KindPattern.read(kind, f"{at}.kinds[{n}]") for n, kind in enumerate(spec.kinds or [])],
            [spec.name] if spec.name else spec.names or [],
            spec.namespaces or [],
            spec.annotations or {},
            _WildSelector.read(own, f"{at}.selector") if own else None,
            _WildSelector.read(of_namespace, f"{at}.namespaceSelector") if of_namespace else None,
        )

    def matches(self, subject: FilterInput) -> bool:
        resource, obj, namespace_labels, budget = subject
        key = Key.of(obj)
        labels = dig(obj, "metadata", "labels") or {}
        is_namespace = resource.name == "namespaces"
        namespace = key.name if is_namespace else key.namespace
        budget.spend(5 + len(self.kinds))
        if self.is_empty or not (
            (not self.kinds or any(kind.matches(resource, budget) for kind in self.kinds))
            and (not self.names or fits_any(self.names, key.name, budget))
            and (not self.namespaces or fits_any(self.namespaces, namespace, budget))
            and _has_pairs(self.annotations, dig(obj, "metadata", "annotations") or {}, budget)
            and (self.selector is None or self.selector.matches(labels, budget))
        ):
            return False
        if self.namespace_selector is None:
            return True
        if not is_namespace:
            labels = namespace_labels() if namespace else {}
        return self.namespace_selector.matches(labels, budget)


class ListScope(NamedTuple):
    """The objects of one kind that may match. No namespaces means all, and no names any."""

    kind: KindPattern
    namespaces: list[str]
    names: list[str]


class Listing(NamedTuple):
    """One list request that a search makes."""

    resource: Resource
    namespace: str
    names: frozenset[str]
    """The only ones that can match. Empty if any can."""


@dataclass(frozen=True)
class CompiledFilters:
    """A valid `match` or `exclude`."""

    filters: list[CompiledFilter]
    needs_all: bool

    @classmethod
    def read(cls, given: models.MatchResources, field: str) -> "CompiledFilters":
        if given.any and given.all:
            raise FieldError(field, "has both any and all; keep one")
        word, listed = ("any", given.any) if given.any else ("all", given.all or [])
        filters = [
            CompiledFilter.read(each, f"{field}.{word}[{n}]") for n, each in enumerate(listed)
        ]
        return cls(filters, needs_all=word == "all")

    def matching(self, subject: FilterInput) -> str | None:
        """Return which filter matches, or None. With no filter at all, everything matches."""
        if self.needs_all:
            return "every filter" if all(each.matches(subject) for each in self.filters) else None
        return next((each.field for each in self.filters if each.matches(subject)), None)

    def listings(self, fence: str, catalog: Catalog) -> tuple[list[Listing], list[str]]:
        """Return the lists to read in one cluster, and the kinds that the cluster lacks.

        `fence` is the policy's namespace, if any. No object is in two listings of one version.
        """
        scopes: dict[Resource, list[ListScope]] = defaultdict(list)
        unserved = set()
        budget = Budget()
        for scope in self.scopes():
            resources = scope.kind.resolve(catalog, budget)
            if not resources:
                unserved.add(scope.kind.kind)
            for resource in resources:
                if fence and not resource.namespaced:
                    raise FieldError("spec.match", f"{resource.kind} has no namespace; remove it")
                scopes[resource].append(scope)
        wanted = []
        for resource, found in scopes.items():
            namespaces = _union([each.namespaces for each in found if resource.namespaced])
            names = _union([each.names for each in found])
            budget.spend(10 * (1 + len(namespaces)) * (1 + len(names)))
            wanted += [Listing(resource, each, names) for each in sorted(namespaces) or [fence]]
        return wanted, sorted(unserved)

    def scopes(self) -> Iterator[ListScope]:
        """Yield what has to be listed.

        A filter that names no real kind lists nothing, but may match what the others list.
        """
        kinds = {kind for each in self.filters for kind in each.kinds if not is_wild(kind.kind)}
        if self.needs_all:
            namespaces = _literal(*(each.namespaces for each in self.filters))
            names = _literal(*(each.names for each in self.filters))
            yield from (ListScope(kind, namespaces, names) for kind in sorted(kinds))
            return
        for each in self.filters:
            is_open = not each.is_empty and not (each.kinds and kinds.issuperset(each.kinds))
            for kind in sorted(kinds) if is_open else each.kinds:
                yield ListScope(kind, _literal(each.namespaces), _literal(each.names))


def _literal(*choices: list[str]) -> list[str]:
    """Return the first of these lists that holds only plain names, or else an empty one."""
    for patterns in choices:
        if patterns and all(each and not is_wild(each) for each in patterns):
            return patterns
    return []


def _union(bounds: list[list[str]]) -> frozenset[str]:
    """Return the union of sets of names, where an empty one stands for every name."""
    return frozenset().union(*bounds) if all(bounds) else frozenset()


def _has_pairs(wanted: Labels, had: Labels, budget: Budget) -> bool:
    """Whether each wanted key and value, which may have wildcards, matches one in `had`."""
    return all(
        any(fits(key, k, budget) and fits(value, v, budget) for k, v in had.items())
        for key, value in wanted.items()
    )
