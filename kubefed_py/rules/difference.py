"""The fields in which two states of an object differ, fit to be shown."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import field_path
from kubefed_py.objects import Json, dig
from kubefed_py.rules.render import SERVER_METADATA
from kubefed_py.rules.schema import Steps

_MASK = "***"
_ABSENT = object()


class Difference(NamedTuple):
    """Values are JSON text, or None where the field is absent."""

    field: str
    before: str | None
    after: str | None

    @classmethod
    def of(cls, data: Json) -> "Difference":
        """The reverse of `to_json`."""
        values = (data.get(side, _ABSENT) for side in ("before", "after"))
        return cls(data["field"], *(_shown(each, each == _MASK) for each in values))

    def to_json(self) -> Json:
        sides = {"before": self.before, "after": self.after}
        return {"field": self.field} | {
            side: text if text == _MASK else orjson.loads(text)
            for side, text in sides.items()
            if text is not None
        }

    def __str__(self) -> str:
        if self.before is None:
            return f"+ {self.field}: {self.after}"
        if self.after is None:
            return f"- {self.field}: {self.before}"
        return f"~ {self.field}: {self.before} -> {self.after}"


def differences(
    before: Json, after: Json, *, show_secrets: bool = False, sensitive: bool = False
) -> list[Difference]:
    """Leaves out status and what the server or we note on every write.

    Masks a Secret's values, and all those of a `sensitive` object.
    """
    secret = after["kind"] == "Secret" and not show_secrets
    found = []
    for path, *values in _compare(_content(before), _content(after), ()):
        # Annotations too: `kubectl apply` keeps the whole Secret in one.
        masked = secret and path[:2] not in (("type",), ("metadata", "labels"))
        masked |= sensitive and not show_secrets
        found.append(Difference(field_path(path), *(_shown(each, masked) for each in values)))
    return found


def _content(obj: Json) -> Json:
    metadata = _without(obj["metadata"], SERVER_METADATA)
    annotations = metadata.pop("annotations", None)
    if isinstance(annotations, dict):  # between two overrides it may be anything
        annotations = _without(annotations, names.COPY_ANNOTATIONS)
    if annotations:
        metadata["annotations"] = annotations
    return _without(obj, ("status",)) | {"metadata": metadata}


def _without(node: Json, fields: tuple[str, ...]) -> Json:
    return {name: value for name, value in node.items() if name not in fields}


def _compare(old: Any, new: Any, path: Steps) -> Iterator[tuple[Steps, Any, Any]]:
    if old == new:
        return
    maps: list[Any] = [{} if each is _ABSENT else each for each in (old, new)]
    if all(isinstance(each, dict) for each in maps) and any(maps):
        for name in sorted(maps[0].keys() | maps[1].keys()):
            yield from _compare(
                maps[0].get(name, _ABSENT), maps[1].get(name, _ABSENT), (*path, name)
            )
    elif isinstance(old, list) and isinstance(new, list) and _names(old) == _names(new):
        for position, (was, becomes) in enumerate(zip(old, new, strict=True)):
            yield from _compare(was, becomes, (*path, position))
    else:
        yield path, old, new


def _names(items: list[Any]) -> list[Any]:
    return [dig(item, "name") for item in items]


def _shown(value: Any, masked: bool) -> str | None:
    if value is _ABSENT:
        return None
    return _MASK if masked else orjson.dumps(value).decode()
