"""What all models share: wire names, field types, and errors that a person can act on."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\u00b5s": 1e-6,
    "\u03bcs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "h": 3600,
}
_DURATION_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"
_LONGEST_DURATION = 2**63 / 1e9  # Go's limit
_LONGEST_NAMESPACE = 63
_MOST_ERRORS = 3
_STEP = re.compile(r"\[([0-9]+)\]|([^.\[]+)")

Steps = tuple[str | int, ...]
"""The path of a field, as keys and indexes."""


class InvalidError(KubeFedError):
    """Input that cannot be used. The text says where it is, what is wrong, and the cure."""


class FieldError(InvalidError):
    """A field holds something that it may not."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        """Such as `spec.ports[0].name`."""
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class Problem(NamedTuple):
    """An error or a warning about an object, and where in the object it is."""

    message: str
    path: Steps | None = None
    """The field that the message starts with. It is empty for the object as a whole.

    With None, the message goes on from the object's name, as "is skipped" does.
    """

    @classmethod
    def at(cls, path: Steps, problem: str) -> "Problem":
        """Return a problem with one field."""
        return cls(f"{field_path(path)}: {problem}", path)

    @classmethod
    def of(cls, cause: "Problem | KubeFedError | str") -> "Problem":
        """Return the problem that an error reports, or that a text about no field does."""
        if isinstance(cause, FieldError):
            steps = (int(index) if index else key for index, key in _STEP.findall(cause.path))
            return cls(str(cause), tuple(steps))
        if isinstance(cause, KubeFedError):
            return cls(str(cause), ())
        return cls(cause) if isinstance(cause, str) else cause


# Docstrings of models and of their fields become descriptions in the CRDs.
class Model(BaseModel):
    """The base of all that users store: frozen, strictly typed, and camelCase on the wire."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        strict=True,
        use_attribute_docstrings=True,
        # Offline commands should not pay for models that they never use.
        defer_build=True,
    )

    @classmethod
    def parse(cls, value: Any, field: str = "spec") -> Self:
        """Read `value`, found at `field`. The error never repeats a value: it may be secret."""
        try:
            return cls.model_validate(value, by_name=False)
        except ValidationError as error:
            first, *others = (
                FieldError(field_path([field, *each["loc"]]), _plain(each))
                for each in error.errors()[:_MOST_ERRORS]
            )
            raise FieldError(first.path, "; ".join([first.problem, *map(str, others)])) from None

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def field_path(steps: Sequence[str | int]) -> str:
    """Spell a path as Kubernetes does in errors: `spec.ports[0].name`."""
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return text.lstrip(".")


def _plain(error: Mapping[str, Any]) -> str:
    kind, message = error["type"], str(error["msg"])
    if kind == "string_type" and isinstance(error["input"], int | float):
        return "must be a string; put it in quotes"
    if kind in ("model_type", "dict_type"):
        return "must be a map"
    if kind == "missing":
        return "is required"
    return message.removeprefix("Value error, ").replace("Input should", "must")


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and _SUBDOMAIN.fullmatch(text) is not None


def check_namespace(name: str, field: str) -> None:
    """Raise FieldError unless `name`, found at `field`, can be a namespace."""
    if not re.fullmatch(_LABEL, name) or len(name) > _LONGEST_NAMESPACE:
        raise FieldError(
            field,
            f"{name!r} cannot be a namespace; "
            f"use up to {_LONGEST_NAMESPACE} lower-case letters, digits and '-'",
        )


def _subdomain(text: str) -> str:
    if not is_subdomain(text):
        raise ValueError("must be a DNS name: lower-case letters, digits, '-' and '.'")
    return text


def seconds(duration: str) -> float:
    """Read a Go duration, such as `1m30s`."""
    if not re.fullmatch(f"[+]?(?:{_DURATION_PART})+", duration):
        raise ValueError("must be a duration such as 10s or 1m30s")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, duration))


def positive_duration(duration: str) -> str:
    if not 0 < seconds(duration) < _LONGEST_DURATION:
        raise ValueError("must be longer than 0s, and shorter than 292 years")
    return duration


Subdomain = Annotated[str, AfterValidator(_subdomain)]
Duration = Annotated[str, AfterValidator(positive_duration)]
Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Count = Annotated[int, Field(ge=1)]
Switch = Literal["Enabled", "Disabled"]
Scope = Literal["Cluster", "Namespaced"]


def lost_field(given: Any, kept: Any, path: Steps = ()) -> Steps | None:
    """Return the path of the first field of `given` that a schema has dropped from `kept`."""
    if isinstance(given, dict | list) and isinstance(kept, type(given)):
        steps = kept if isinstance(kept, dict) else range(len(kept))
        for step, value in given.items() if isinstance(given, dict) else enumerate(given):
            if value is not None and step not in steps:
                return (*path, step)
            if value and (lost := lost_field(value, kept[step], (*path, step))):
                return lost
    return None
