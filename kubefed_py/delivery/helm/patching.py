"""A release's patches, images and common metadata, applied to a chart's objects."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.built import describe
from kubefed_py.delivery.helm.output import Manifest
from kubefed_py.delivery.helm.values import merged
from kubefed_py.delivery.kustomize.build import build
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.postbuild import substitution
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.manifests.writer import to_json, to_yaml_stream
from kubefed_py.objects import Json, dig

# Follows an object through kustomize, which reorders objects and may rename them.
_POSITION = "fleet.kubefed.io/position"


def patched(manifests: Sequence[Manifest], recipe: Recipe, kustomize: str) -> list[Manifest]:
    """Return the objects that the patches leave, in their order."""
    objects = {at: each.obj for at, each in enumerate(manifests)}
    if recipe.patches or recipe.images:
        edits = Recipe(patches=recipe.patches, images=recipe.images)
        objects = dict(sorted(_in_rounds(objects, edits, kustomize), key=lambda pair: pair[0]))
    built = substitution.finish(map(to_json, objects.values()), None, recipe.common_metadata)
    return [Manifest(each.obj, manifests[at].file) for at, each in zip(objects, built, strict=True)]


def _in_rounds(
    objects: Mapping[int, Json], edits: Recipe, kustomize: str
) -> Iterator[tuple[int, Json]]:
    """Yield the patched objects. Hooks may share a name, and kustomize takes each name once."""
    namesakes: dict[str, list[int]] = {}
    for at, obj in objects.items():
        namesakes.setdefault(_identity(obj), []).append(at)
    for turn in range(max(map(len, namesakes.values()), default=0)):
        # Every round has every name, since a patch without a target must find its object.
        chosen = {name: each[min(turn, len(each) - 1)] for name, each in namesakes.items()}
        due = {each[turn] for each in namesakes.values() if turn < len(each)}
        marked = [_marked(objects[at], at) for at in chosen.values()]
        for obj in _kustomized(marked, edits, kustomize):
            # A patch that replaces all annotations takes the mark with it.
            position = _unmark(obj, default=chosen.get(_identity(obj)))
            if position is None:
                raise InvalidError(
                    f"spec.patches: one both renames {describe(obj)} and replaces "
                    "all its annotations; patch single annotations"
                )
            if position in due:
                yield position, obj


def _kustomized(objects: Sequence[Json], edits: Recipe, kustomize: str) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chart.yaml").write_text(to_yaml_stream(objects), "utf-8")
        built = build(Tree(Path(folder), filtered=True), edits, None, kustomize)
    return [each.obj for each in built]


def _identity(obj: Json) -> str:
    namespace, name = dig(obj, "metadata", "namespace"), dig(obj, "metadata", "name")
    return f"{obj['apiVersion']} {obj['kind']} {namespace or 'default'} {name}"


def _marked(obj: Json, at: int) -> Json:
    return merged(obj, {"metadata": {"annotations": {_POSITION: str(at)}}})


def _unmark(obj: Json, default: int | None) -> int | None:
    """Take the mark off an object, and return its position."""
    annotations = obj["metadata"].get("annotations") or {}
    mark = str(annotations.pop(_POSITION, ""))
    if not annotations:
        obj["metadata"].pop("annotations", None)
    return int(mark) if mark.isdecimal() else default
