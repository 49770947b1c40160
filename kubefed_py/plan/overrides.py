"""`spec.overrides`: which operations apply to which member."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from kubefed_py.api.federated import Override, PatchOperation
from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.api.selectors import Selector
from kubefed_py.objects import packed
from kubefed_py.plan import interpolation
from kubefed_py.plan.patching import SET, Operation
from kubefed_py.plan.placement import Fleet, Member
from kubefed_py.plan.pointers import from_dotted

MOST_OPERATIONS = 10_000
_FORBIDDEN = frozenset({"/metadata/name", "/metadata/namespace", "/metadata/generateName", "/kind"})


class _Entry(NamedTuple):
    """One item of `spec.overrides`."""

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
        """Check `spec.overrides`, or raise FieldError. `dotted` allows paths like `a.b`."""
        if sum(len(each.cluster_overrides or []) for each in given) > MOST_OPERATIONS:
            raise FieldError("spec.overrides", f"has over {MOST_OPERATIONS} operations; use fewer")
        named: dict[str, _Entry] = {}
        selecting = []
        for position, override in enumerate(given):
            where, name = f"spec.overrides[{position}]", override.cluster_name or ""
            entry = _read_entry(position, override, dotted)
            if override.cluster_selector is not None:
                if name:
                    raise FieldError(where, "has clusterName and clusterSelector; keep one")
                selector = Selector.read(override.cluster_selector, f"{where}.clusterSelector")
                selecting.append((selector, entry))
            elif name in named:
                raise FieldError(
                    f"{where}.clusterName",
                    f"{name!r} is also in "
                    f"spec.overrides[{named[name].position}]; merge the two entries",
                )
            else:
                named[name] = entry
        return cls(named, tuple(selecting))

    def variant(self, member: Member) -> Hashable:
        """Return a key that is equal for members that get equal copies."""
        return tuple(
            (entry.position, *(interpolation.value_of(name, member) for name in entry.variables))
            for entry in self._entries(member)
        )

    def operations(self, member: Member) -> Iterator[Operation]:
        """Yield a member's operations in order. Raises FieldError if it lacks a label."""
        for position, operations, _ in self._entries(member):
            for index, (op, path, value, template) in enumerate(orjson.loads(operations)):
                where = _field(position, index)
                if template is not None:
                    try:
                        value = interpolation.interpolate(template, member)
                    except InvalidError as error:
                        raise FieldError(f"{field_path(where)}.valueTemplate", str(error)) from None
                yield Operation(where, op, path, value)

    def paths(self, name: str) -> set[str]:
        """Return the paths that the entry with this `clusterName` changes."""
        return {path for _, path, _, _ in orjson.loads(self.named[name].operations)}

    def unknown_names(self, fleet: Fleet) -> dict[int, str]:
        """Return each `clusterName` that no member has, by position. An absent one is empty."""
        return {entry.position: name for name, entry in self.named.items() if name not in fleet}

    def unused(self, members: Sequence[Member]) -> list[int]:
        """Return the positions of the entries that apply to none of `members`."""
        entries = (*self.named.values(), *(entry for _, entry in self.selecting))
        used = {entry.position for member in members for entry in self._entries(member)}
        return sorted({entry.position for entry in entries} - used)

    def _entries(self, member: Member) -> list[_Entry]:
        """Return the entries that select the member, in order, and then the one that names it."""
        entries = [entry for selector, entry in self.selecting if selector.matches(member.labels)]
        return [*entries, self.named[member.name]] if member.name in self.named else entries


def _field(position: int, index: int) -> Steps:
    return "spec", "overrides", position, "clusterOverrides", index


def _read_entry(position: int, override: Override, dotted: bool) -> _Entry:
    rows, paths, variables = [], set(), set()
    for index, operation in enumerate(override.cluster_overrides or []):
        where = field_path(_field(position, index))
        path = from_dotted(operation.path) if dotted else operation.path
        op = operation.op or ("replace" if path == operation.path else SET)
        if path in _FORBIDDEN:
            raise FieldError(f"{where}.path", f"{path!r} may not be overridden; remove the entry")
        if path in paths:
            raise FieldError(f"{where}.path", f"{path!r} is given twice for one member; keep one")
        paths.add(path)
        variables |= _variables(operation, where)
        rows.append((op, path, operation.value, operation.value_template))
    return _Entry(position, packed(rows), tuple(sorted(variables)))


def _variables(operation: PatchOperation, where: str) -> set[str]:
    if operation.value_template is None:
        return set()
    if operation.value is not None:
        raise FieldError(where, "has value and valueTemplate; keep one")
    try:
        return set(interpolation.variables(operation.value_template))
    except InvalidError as error:
        raise FieldError(f"{where}.valueTemplate", str(error)) from None
