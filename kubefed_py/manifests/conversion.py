"""Rewriting documents, each by the converter of its API group."""

from collections.abc import Callable, Mapping
from functools import partial

from kubefed_py.api.model import Problem
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, group_of

Warn = Callable[[Problem | str], None]
Converter = Callable[[Json, Warn], list[Json]]
"""Takes an object and a way to warn. Returns what replaces it, or raises InvalidError."""


def convert(manifests: Manifests, converters: Mapping[str, Converter]) -> list[Json]:
    """Return the objects, each converted by its API group. Other groups pass through."""

    def by_group(obj: Json, warn: Warn) -> list[Json]:
        converter = converters.get(group_of(obj))
        return converter(obj, warn) if converter else [obj]

    return rewrite(manifests, by_group)


def rewrite(manifests: Manifests, converter: Converter) -> list[Json]:
    """Return what `converter` makes of each object. Its errors are added to `manifests`."""
    results: list[Json] = []
    for document in manifests.documents:
        with manifests.refusing(document):
            results += converter(document.obj, partial(manifests.warn, document))
    return results
