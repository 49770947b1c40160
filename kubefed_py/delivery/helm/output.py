"""The objects that `helm template` prints, and how two renders of them differ."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kubefed_py.api.model import InvalidError, Steps, field_path
from kubefed_py.delivery.built import describe
from kubefed_py.errors import some_of
from kubefed_py.federate import hooks
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, dig

_SOURCE = re.compile(r"^---\n# Source: [^/\n]*/(.*)\n", re.MULTILINE)
_CRDS_FOLDER = re.compile(r"(charts/[^/]+/)*crds/")
_LONGEST_PREFIX = 58


class Manifest(NamedTuple):
    """One object of a chart."""

    obj: Json
    file: str
    """The path of its template in the chart."""

    @property
    def is_in_crds(self) -> bool:
        """Whether it is from a crds/ folder, whose objects Helm neither marks nor deletes."""
        return _CRDS_FOLDER.match(self.file) is not None


def manifests_in(output: str) -> list[Manifest]:
    """Return the objects in Helm's order, with those of Lists. Raises InvalidError."""
    read = Manifests()
    _, *parts = _SOURCE.split(output)
    for file, text in zip(parts[::2], parts[1::2], strict=True):
        read.add(file, text.encode())
    if read.errors:
        first = read.errors[0]
        raise InvalidError(f"{first.source}: what it renders {first.without_key or first.message}")
    return list(_named(Manifest(each.obj, each.source) for each in read.documents))


def _named(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    """Yield the objects, with a name that stays the same for each hook that has generateName."""
    counts: Counter[tuple[str, str]] = Counter()
    for obj, file in manifests:
        prefix = dig(obj, "metadata", "generateName")
        if hooks.listed(obj) and isinstance(prefix, str) and not obj["metadata"].get("name"):
            counts[file, prefix] += 1
            suffix = hashlib.sha256(f"{file} {counts[file, prefix]}".encode()).hexdigest()[:5]
            obj["metadata"]["name"] = obj["metadata"].pop("generateName")[:_LONGEST_PREFIX] + suffix
        yield Manifest(obj, file)


def differences(first: Sequence[Manifest], second: Sequence[Manifest]) -> list[str]:
    """Return the objects and fields that differ, but for hooks that are never delivered."""
    ours, theirs = _by_file(first), _by_file(second)
    found = []
    for file in ours | theirs:
        before, after = ours.get(file, []), theirs.get(file, [])
        if len(before) != len(after):
            found.append(f"the number of objects in {file}")
            continue
        for one, other in zip(before, after, strict=True):
            if fields := list(map(field_path, _differing(one, other, ()))):
                what = describe(one) if describe(one) == describe(other) else one["kind"]
                found.append(f"{what} in {file} ({some_of(fields)})")
    return found


def _by_file(manifests: Sequence[Manifest]) -> dict[str, list[Json]]:
    files: dict[str, list[Json]] = {}
    for obj, file in manifests:
        if not hooks.reason_to_skip(obj):
            files.setdefault(file, []).append(obj)
    return files


def _differing(one: Any, other: Any, path: Steps) -> Iterator[Steps]:
    if one == other:
        return
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        for key in one:
            yield from _differing(one[key], other[key], (*path, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for at, item in enumerate(one):
            yield from _differing(item, other[at], (*path, at))
    else:
        yield path
