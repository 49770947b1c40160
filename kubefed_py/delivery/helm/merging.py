"""From the renders of one chart to one template for each object, with overrides by member."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.built import Built, asks_to_be_kept, describe
from kubefed_py.delivery.helm.output import Manifest
from kubefed_py.objects import Json, Key, group_of
from kubefed_py.plan import pointers
from kubefed_py.plan.overrides import MOST_OPERATIONS
from kubefed_py.plan.revisions import Rendered

Identity = tuple[str, str, Key]


def identity_of(obj: Json) -> Identity:
    return group_of(obj), obj["kind"], Key.of(obj)


@dataclass
class _Object:
    """One object, as the first render that has it gave it, and how the other renders differ."""

    template: Json
    is_kept: bool = False
    present: set[str] = field(default_factory=set)
    operations: dict[str, list[Json]] = field(default_factory=dict)


@dataclass
class Merger:
    """Takes one render at a time, and keeps only how it differs from those before."""

    _objects: dict[Identity, _Object] = field(default_factory=dict)
    _members: set[str] = field(default_factory=set)

    def add(self, members: Sequence[str], manifests: Iterable[Manifest]) -> None:
        """Note what the chart gave for these members. Raises InvalidError."""
        self._members.update(members)
        seen = set()
        for manifest in manifests:
            obj = manifest.obj
            identity = identity_of(obj)
            if identity in seen:
                raise InvalidError(f"{manifest.file}: the chart makes {describe(obj)} twice")
            seen.add(identity)
            merged = self._objects.setdefault(identity, _Object(obj))
            # One annotation speaks for all members, and keeping is the safer answer.
            merged.is_kept |= manifest.is_in_crds or asks_to_be_kept(obj)
            merged.present.update(members)
            if operations := list(difference(merged.template, obj)):
                merged.operations |= dict.fromkeys(members, operations)
                if sum(map(len, merged.operations.values())) > MOST_OPERATIONS:
                    raise InvalidError(
                        f"{describe(obj)}: differs by member in over {MOST_OPERATIONS} places; "
                        "split the fleet between two FleetHelmReleases"
                    )

    def build(self) -> list[Built]:
        """Return each object, with the fields that its federated object needs."""
        return [
            Built(each.template, [], [], [], [], self._spec(each), each.is_kept)
            for each in self._objects.values()
        ]

    def _spec(self, merged: _Object) -> Json:
        absent = self._members - merged.present
        if group_of(merged.template) == names.TYPES_GROUP:
            if absent or merged.operations:
                raise InvalidError(
                    f"{describe(merged.template)}: is a federated object, and differs by member; "
                    "give it overrides and a placement of its own"
                )
            return {}
        rendered_for = Rendered(frozenset(merged.present), frozenset(absent))
        spec: Json = {"renderedFor": rendered_for.to_json()}
        if merged.operations:
            spec["overrides"] = [
                {"clusterName": member, "clusterOverrides": operations}
                for member, operations in sorted(merged.operations.items())
            ]
        return spec


def difference(old: Any, new: Any, path: pointers.Pointer = ()) -> Iterator[Json]:
    """Yield the operations of an override that turns `old` into `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            at = (*path, key)
            if key not in new:
                yield {"op": "remove", "path": pointers.spell(at)}
            elif key not in old:
                yield _setting("add", at, new[key])
            else:
                yield from difference(old[key], new[key], at)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from difference(*pair, (*path, str(position)))
    elif old != new or type(old) is not type(new):  # 1 equals True
        yield _setting("replace", path, new)


def _setting(op: str, path: pointers.Pointer, value: Any) -> Json:
    # The host would drop a null, and no value means null.
    given = {} if value is None else {"value": value}
    return {"op": op, "path": pointers.spell(path), **given}
