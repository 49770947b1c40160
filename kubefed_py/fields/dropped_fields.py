"""Writes that would strip an object by mistake: a misspelt field, or a template that is left out.

An edit of our own copy is judged by what we wrote before. An adoption is judged by the object
itself, since what its deployer owns may be unrecorded, and may include the server's defaults.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kubefed_py.api import names
from kubefed_py.api.model import Steps, field_path
from kubefed_py.errors import some_of
from kubefed_py.fields import fieldsets, ownership, retention, unknown_fields
from kubefed_py.fields.schema import Schema, Violation, ViolationType, suggestion
from kubefed_py.objects import Json, dig
from kubefed_py.plan import pointers
from kubefed_py.plan.render import Copy

_OUR_MARKS = {("metadata", "annotations", name) for name in names.COPY_ANNOTATIONS}


class _LostField(NamedTuple):
    path: Steps
    value: Any


def dropped(copy: Copy, live: Json) -> list[Steps]:
    """Return the fields that our last write set in `live`, and that `copy` would take away."""
    if not dig(live, "metadata", "annotations", names.HASH_ANNOTATION):
        return []
    missing = _missing(retention.retain(copy, live).whole, ownership.our_fields(live), ())
    return [path for path in missing if path not in _OUR_MARKS]


def why_template_is_needed(copy: Copy, live: Json, lost: Sequence[Steps]) -> str | None:
    """Return why `copy` must not replace an object with content, if it has no template."""
    had_none = dig(live, "metadata", "annotations", names.NO_TEMPLATE_ANNOTATION)
    if copy.revision.has_template or had_none:
        return None
    cure = "add it, or write `template: {}` if that is meant"
    return f"spec.template is missing; {cure}. {_stays(lost)}"


def why_edit_is_unsafe(copy: Copy, live: Json, lost: Sequence[Steps], schema: Schema) -> str | None:
    """Return why `copy` must not be written, if it drops `lost` and adds an unknown field."""
    unknown = _unknown(copy.manifest(), schema, unknown_fields.left_out_of(live))
    return _misspelt(unknown[0], lost) if unknown else None


def why_adoption_is_unsafe(
    copy: Copy, live: Json, schema: Schema | None, sent: Json, stored: Json | None
) -> str | None:
    """Return why what a deployer put in `live` must not be replaced with `sent`, made of `copy`.

    `stored` is what the member makes of `sent`, with its defaults, or None if it refuses that.
    A loss is put down to an unknown field that resembles it, or else to one beside it.
    """
    manifest, annotations = copy.manifest(), live["metadata"].get("annotations") or {}
    has_taken_over = names.TRACKING_ANNOTATION in annotations
    if has_taken_over and annotations.get(names.HASH_ANNOTATION) == copy.hash:
        return None
    if ownership.is_in_our_hands(live) and not ownership.deployers(live, manifest):
        return None
    lost = list(_lost(_content(live), _content(sent), _content(stored or sent), ()))
    if not lost:
        return None
    if why := why_template_is_needed(copy, live, [each.path for each in lost]):
        return why
    unknown = _unknown(manifest, schema, unknown_fields.left_out_of(live) if has_taken_over else ())
    for violation in unknown:
        value = pointers.get(manifest, tuple(map(str, violation.path)))
        if alike := [each.path for each in lost if _resembles(violation, value, each)]:
            return _misspelt(violation, alike)
    if stored is None:  # then nothing tells which of the fields beside it are only defaults
        return None
    for violation in unknown:
        if beside := [each.path for each in lost if _is_beside(violation, each)]:
            return _misspelt(violation, beside)
    return None


def _unknown(manifest: Json, schema: Schema | None, tolerated: Sequence[Steps]) -> list[Violation]:
    """Return the unknown fields of `manifest`, but for those that were already `tolerated`."""
    known = set(map(_in_any_item, tolerated))
    violations = schema.violations(manifest) if schema else ()
    unknown = (each for each in violations if each.type is ViolationType.UNKNOWN)
    return [each for each in unknown if _in_any_item(each.path) not in known]


def _content(obj: Json) -> Json:
    """Return the part of an object in which a template can take something away."""
    return obj | {"metadata": {"labels": obj["metadata"].get("labels")}, "status": None}


def _lost(live: Any, sent: Any, stored: Any, path: Steps) -> Iterator[_LostField]:
    """Yield the outermost parts of `live` that `sent` lacks, unless `stored` restores them."""
    if sent is None:
        if live is not None and live != stored:
            yield _LostField(path, live)
    elif isinstance(live, dict):
        for name, value in live.items():
            yield from _lost(value, dig(sent, name), dig(stored, name), (*path, name))
    elif isinstance(live, list):
        for position, item in enumerate(pointers.expand(("*",), live)):
            sent_item, stored_item = pointers.get(sent, item), pointers.get(stored, item)
            yield from _lost(live[position], sent_item, stored_item, (*path, position))


def _resembles(violation: Violation, value: Any, lost: _LostField) -> bool:
    """Whether an unknown field is the lost one or a part of it, misspelt, misplaced or wrapped."""
    name = str(_in_any_item(lost.path)[-1])
    is_alike = suggestion(str(violation.path[-1]), [name, *_names_in(lost.value)]) is not None
    return is_alike or name in _names_in(value)


def _is_beside(violation: Violation, lost: _LostField) -> bool:
    is_field = isinstance(lost.path[-1], str)
    return is_field and _in_any_item(lost.path[:-1]) == _in_any_item(violation.path[:-1])


def _names_in(value: Any) -> Iterator[str]:
    """Yield the names of the fields in `value`, at any depth."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _names_in(child)


def _misspelt(violation: Violation, lost: Sequence[Steps]) -> str:
    problem = violation.problem.rstrip("?")
    return f"spec.template.{field_path(violation.path)} {problem}. {_stays(lost)}"


def _stays(lost: Sequence[Steps]) -> str:
    return f"The copy stays as it is, since it would lose {some_of(map(field_path, lost))}"


def _in_any_item(path: Steps) -> Steps:
    """Return a path without its list indexes."""
    return tuple(step for step in path if isinstance(step, str))


def _missing(value: Any, owned: Json, path: Steps) -> Iterator[Steps]:
    """Yield the fields in `owned` that `value` lacks."""
    items = fieldsets.item_steps(value, owned) if isinstance(value, list) else []
    positions = {step: position for position, step in enumerate(items)}
    for step, below in owned.items():
        form, _, name = step.partition(":")
        if form == "f" and dig(value, name) is None:
            yield (*path, name)
        elif form == "f":
            yield from _missing(value[name], below, (*path, name))
        elif step in positions:
            yield from _missing(value[positions[step]], below, (*path, positions[step]))
        elif form == "k":
            yield path
