"""`spec.overrides`: which operations apply to which member."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from kubefed_py.api import legacy
from kubefed_py.api.federated import Override, PatchOperation
from kubefed_py.api.model import InvalidError
from kubefed_py.objects import packed
from kubefed_py.rules import interpolation
from kubefed_py.rules.patching import SET, Operation, OverrideError
from kubefed_py.rules.placement import Fleet, Member
from kubefed_py.rules.selectors import Selector

MOST_OPERATIONS = 10_000
_FORBIDDEN = frozenset({"/metadata/name", "/metadata/namespace", "/metadata/generateName", "/kind"})


class _Entry(NamedTuple):
    position: int
    # Bytes take a tenth of the memory, and give every rendering values of its own.
    operations: bytes
    variables: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Overrides:
    """A valid `spec.overrides`."""

    named: Mapping[str, _Entry] = field(default_factory=dict)
    selecting: tuple[tuple[Selector, _Entry], ...] = ()

    @classmethod
    def read(cls, given: Sequence[Override], *, dotted: bool = False) -> "Overrides":
        if sum(len(each.cluster_overrides or []) for each in given) > MOST_OPERATIONS:
            raise OverrideError(f"spec.overrides: has over {MOST_OPERATIONS} operations; use fewer")
        named: dict[str, _Entry] = {}
        selecting = []
        for position, override in enumerate(given):
            where, name = f"spec.overrides[{position}]", override.cluster_name or ""
            entry = _read_entry(position, override, dotted)
            if override.cluster_selector is not None:
                if name:
                    raise OverrideError(f"{where}: has clusterName and clusterSelector; keep one")
                selector = Selector.read(override.cluster_selector, f"{where}.clusterSelector")
                selecting.append((selector, entry))
            elif named.setdefault(name, entry) is not entry:
                raise OverrideError(
                    f"{where}.clusterName: {name!r} is also in "
                    f"spec.overrides[{named[name].position}]; merge the two entries"
                )
        return cls(named, tuple(selecting))

    def variant(self, member: Member) -> Hashable:
        """Members with equal variants get equal copies."""
        return tuple(
            (entry.position, *(interpolation.value_of(name, member) for name in entry.variables))
            for entry in self._entries(member)
        )

    def operations(self, member: Member) -> Iterator[Operation]:
        for position, operations, _ in self._entries(member):
            for index, (op, path, value, template) in enumerate(orjson.loads(operations)):
                where = _field(position, index)
                if template is not None:
                    try:
                        value = interpolation.interpolate(template, member)
                    except InvalidError as error:
                        raise OverrideError(f"{where}.valueTemplate: {error}") from None
                yield Operation(where, op, path, value)

    def paths(self, name: str) -> set[str]:
        """Those that the entry with this `clusterName` changes."""
        return {path for _, path, _, _ in orjson.loads(self.named[name].operations)}

    def unknown_names(self, fleet: Fleet) -> dict[int, str]:
        """The names that no member has, by the position of their entry. An absent one is empty."""
        return {entry.position: name for name, entry in self.named.items() if name not in fleet}

    def unused(self, members: Sequence[Member]) -> list[int]:
        """The positions of the entries that apply to none of `members`."""
        entries = (*self.named.values(), *(entry for _, entry in self.selecting))
        used = {entry.position for member in members for entry in self._entries(member)}
        return sorted({entry.position for entry in entries} - used)

    def _entries(self, member: Member) -> list[_Entry]:
        """Those that select it, in the list's order, and then the one that names it."""
        entries = [entry for selector, entry in self.selecting if selector.matches(member.labels)]
        return [*entries, self.named[member.name]] if member.name in self.named else entries


def _field(position: int, index: int) -> str:
    return f"spec.overrides[{position}].clusterOverrides[{index}]"


def _read_entry(position: int, override: Override, dotted: bool) -> _Entry:
    rows, paths, variables = [], set(), set()
    for index, operation in enumerate(override.cluster_overrides or []):
        where = _field(position, index)
        path = legacy.pointer(operation.path) if dotted else operation.path
        op = operation.op or ("replace" if path == operation.path else SET)
        if path in _FORBIDDEN:
            raise OverrideError(f"{where}.path: {path!r} may not be overridden; remove the entry")
        if path in paths:
            raise OverrideError(f"{where}.path: {path!r} is given twice for one member; keep one")
        paths.add(path)
        variables |= _variables(operation, where)
        rows.append((op, path, operation.value, operation.value_template))
    return _Entry(position, packed(rows), tuple(sorted(variables)))


def _variables(operation: PatchOperation, where: str) -> set[str]:
    if operation.value_template is None:
        return set()
    if operation.value is not None:
        raise OverrideError(f"{where}: has value and valueTemplate; keep one")
    try:
        return set(interpolation.variables(operation.value_template))
    except InvalidError as error:
        raise OverrideError(f"{where}.valueTemplate: {error}") from None
