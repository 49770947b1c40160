"""Flux's `ignore` rules, as the `spec.ignoreFields` of each object that they pick."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import re2
from pydantic import Field

from kubefed_py.api import selectors
from kubefed_py.api.federated import MOST_IGNORED_FIELDS
from kubefed_py.api.model import FieldError, Model
from kubefed_py.objects import Json, dig
from kubefed_py.plan import pointers
from kubefed_py.plan.federated import read_ignored
from kubefed_py.plan.render import can_be_ignored

MOST_RULES = 100
# These hold our own keys too, so they stand for each key that the manifest has in them.
_WHOLE_MAPS = {
    "/metadata": ("labels", "annotations"),
    "/metadata/labels": ("labels",),
    "/metadata/annotations": ("annotations",),
}

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 1 << 18


class TargetSelector(Model):
    """Selects objects of the build."""

    group: str | None = None
    """The API group to match."""
    version: str | None = None
    """The API version to match."""
    kind: str | None = None
    """The kind to match."""
    name: str | None = None
    """The name to match."""
    namespace: str | None = None
    """The namespace to match."""
    label_selector: str | None = None
    """A selector of labels, as text."""
    annotation_selector: str | None = None
    """A selector of annotations, as text."""


class IgnoreRule(Model):
    """Fields that are left to the member once a copy exists."""

    paths: Annotated[list[str], Field(max_length=MOST_IGNORED_FIELDS)]
    """JSON Pointers into the copy."""
    target: TargetSelector | None = None
    """The objects that the rule applies to. The default is every object."""


class IgnoreRules:
    """The rules of `spec.ignore`, checked. Making one raises InvalidError."""

    def __init__(self, rules: Sequence[IgnoreRule]) -> None:
        self._rules = []
        for position, rule in enumerate(rules):
            field = f"spec.ignore[{position}]"
            for index, path in enumerate(rule.paths):
                if path not in _WHOLE_MAPS:
                    read_ignored(path, f"{field}.paths[{index}]")
            self._rules.append(
                (_matcher(rule.target or TargetSelector(), f"{field}.target"), rule.paths)
            )

    def fields_of(self, copy: Json) -> list[str]:
        """Return the paths to ignore, sorted so that reordering the rules starts no release."""
        paths = {path for matches, paths in self._rules if matches(copy) for path in paths}
        return sorted({each for path in paths for each in _spelled_out(path, copy)})


def _spelled_out(path: str, copy: Json) -> Iterator[str]:
    if path not in _WHOLE_MAPS:
        yield path
    for part in _WHOLE_MAPS.get(path, ()):
        keys = (("metadata", part, key) for key in _metadata_map(copy, part) if key)
        yield from map(pointers.spell, filter(can_be_ignored, keys))


def _matcher(target: TargetSelector, field: str) -> Callable[[Json], bool]:
    """Return a test of whether kustomize's selector picks an object. Raises InvalidError."""
    given = {name: text for name, text in target.to_json().items() if text}
    by_part = {
        part: selectors.parse_query(given.pop(name), f"{field}.{name}")
        for name, part in (("labelSelector", "labels"), ("annotationSelector", "annotations"))
        if name in given
    }
    patterns = {name: _pattern(text, f"{field}.{name}") for name, text in given.items()}

    def matches(obj: Json) -> bool:
        group, _, version = str(obj["apiVersion"]).rpartition("/")
        facts = {**obj["metadata"], "group": group, "version": version, "kind": obj["kind"]}
        return all(
            pattern.fullmatch(facts.get(name) or "") for name, pattern in patterns.items()
        ) and all(each.matches(_metadata_map(obj, part)) for part, each in by_part.items())

    return matches


def _metadata_map(obj: Json, part: str) -> dict[str, str]:
    """Return the labels or the annotations of an object that nothing has checked yet."""
    found = dig(obj, "metadata", part)
    return {k: str(v or "") for k, v in found.items()} if isinstance(found, dict) else {}


def _pattern(text: str, field: str) -> Any:
    try:
        return re2.compile(text, _OPTIONS)
    except re2.error:
        cure = "correct or shorten it, and write .* for any text"
        raise FieldError(field, f"is not a usable regular expression; {cure}") from None
