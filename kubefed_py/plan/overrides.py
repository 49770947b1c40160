"""`spec.overrides`: which operations apply to which member."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from kubefed_py.api.federated import ImageOverride, Override, PatchOperation
from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.api.selectors import Selector
from kubefed_py.objects import Json, packed
from kubefed_py.plan import images, interpolation
from kubefed_py.plan.images import ImageRule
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
    images: tuple[Json, ...] = ()
    """The fields that each of its `images` gives."""


@dataclass(frozen=True, slots=True)
class Overrides:
    """A valid `spec.overrides`."""

    named: Mapping[str, _Entry] = field(default_factory=dict)
    selecting: tuple[tuple[Selector, _Entry], ...] = ()

    @classmethod
    def read(cls, given: Sequence[Override], *, dotted: bool = False) -> "Overrides":
        """Check `spec.overrides`, or raise FieldError. `dotted` allows paths like `a.b`."""
        sizes = (len(each.cluster_overrides or ()) + len(each.images or ()) for each in given)
        if sum(sizes) > MOST_OPERATIONS:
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
            (entry.position, *(interpolation.variant(name, member) for name in entry.variables))
            for entry in self._entries(member)
        )

    def operations(self, member: Member) -> Iterator[Operation]:
        """Yield a member's `clusterOverrides`. Raises FieldError if it lacks a label or a value."""
        for entry in self._entries(member):
            for index, (op, path, value, template) in enumerate(orjson.loads(entry.operations)):
                where = _field(entry.position, index)
                if template is not None:
                    with _at((*where, "valueTemplate")):
                        value = interpolation.evaluate(template, member)
                yield Operation(where, op, path, value)

    def image_rules(self, member: Member) -> Iterator[ImageRule]:
        """Yield a member's `images`. Raises FieldError if one cannot be filled in for it."""
        for entry in self._entries(member):
            for index, given in enumerate(entry.images):
                where, fields = _field(entry.position, index, "images"), {}
                for name, template in given.items():
                    with _at((*where, name)):
                        fields[name] = interpolation.interpolate(template, member)
                yield ImageRule.read(where, fields)

    def operations_on(self, manifest: Json, member: Member) -> Iterator[Operation]:
        """Yield all that makes the member's copy of `manifest`. Apply each before taking the next.

        Images come last, so that they reach a container that any entry adds.
        """
        yield from self.operations(member)
        if rules := list(self.image_rules(member)):
            yield from images.operations(rules, manifest)

    def typed_paths(self) -> set[str]:
        """Return the paths that some entry sets to one of the member's values, with its type."""
        rows = (row for entry in self._all() for row in orjson.loads(entry.operations))
        return {path for _, path, _, template in rows if interpolation.is_typed(template or "")}

    def paths(self, name: str) -> set[str]:
        """Return the paths that the entry with this `clusterName` changes."""
        return {path for _, path, _, _ in orjson.loads(self.named[name].operations)}

    def unknown_names(self, fleet: Fleet) -> dict[int, str]:
        """Return each `clusterName` that no member has, by position. An absent one is empty."""
        return {entry.position: name for name, entry in self.named.items() if name not in fleet}

    def unused(self, members: Sequence[Member]) -> list[int]:
        """Return the positions of the entries that apply to none of `members`."""
        used = {entry.position for member in members for entry in self._entries(member)}
        return sorted({entry.position for entry in self._all()} - used)

    def _all(self) -> list[_Entry]:
        return [*self.named.values(), *(entry for _, entry in self.selecting)]

    def _entries(self, member: Member) -> list[_Entry]:
        """Return the entries that select the member, in order, and then the one that names it."""
        entries = [entry for selector, entry in self.selecting if selector.matches(member.labels)]
        return [*entries, self.named[member.name]] if member.name in self.named else entries


def _field(position: int, index: int, within: str = "clusterOverrides") -> Steps:
    return "spec", "overrides", position, within, index


@contextmanager
def _at(where: Steps) -> Iterator[None]:
    """Name the field in an error about its template."""
    try:
        yield
    except InvalidError as error:
        raise FieldError(field_path(where), str(error)) from None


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
        variables |= _variables(operation, _field(position, index))
        rows.append((op, path, operation.value, operation.value_template))
    rules = []
    for index, rule in enumerate(override.images or []):
        fields, used = _read_image(rule, _field(position, index, "images"))
        rules.append(fields)
        variables |= used
    return _Entry(position, packed(rows), tuple(sorted(variables)), tuple(rules))


def _variables(operation: PatchOperation, where: Steps) -> set[str]:
    if operation.value_template is None:
        return set()
    if operation.value is not None:
        raise FieldError(field_path(where), "has value and valueTemplate; keep one")
    with _at((*where, "valueTemplate")):
        return set(interpolation.variables(operation.value_template))


def _read_image(rule: ImageOverride, where: Steps) -> tuple[Json, set[str]]:
    """Return the fields that the rule gives, and their variables. Those without any are checked."""
    fields = {name: text for name, text in rule.to_json().items() if text}
    if len(fields) == 1:
        raise FieldError(field_path(where), "changes nothing; give it a newName, newTag or digest")
    variables, plain = set(), {}
    for name, text in fields.items():
        with _at((*where, name)):
            used = set(interpolation.variables(text))
        variables |= used
        if not used:
            plain[name] = text
    # What the others may be depends on the name.
    if "name" in plain:
        images.check_fields(where, plain)
    return fields, variables
