"""The objects of a build, on their way from the worker to the compiler."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from kubefed_py.api.model import Steps
from kubefed_py.federate import hooks
from kubefed_py.objects import Json, dig


class Filled(NamedTuple):
    """A string that variables went into, and whose field may want another type."""

    path: Steps
    field: str
    """The path as the source has it. A key in `path` may come from a secret."""
    names: list[str]
    is_whole: bool
    """Whether it was one variable and nothing else."""


class OrderStep(NamedTuple):
    """When an object is written to a member: after all those with lower numbers."""

    number: int
    is_awaited: bool
    """Whether later steps need it to be healthy, and not only written."""
    batch: str
    """Tells this build's objects from an earlier one's."""


class Built(NamedTuple):
    """One object of a build."""

    obj: Json
    per_member: list[tuple[Steps, str]]
    """The strings that differ by member: where each is, and its `valueTemplate`."""
    filled: list[Filled]
    derived: list[str]
    """What operators made of the variables' values, which is as secret as those."""
    used: list[str]
    """The names of the variables that went into it."""
    spec: Json | None = None
    """More fields for the spec of its federated object, such as a chart's overrides."""
    is_kept: bool = False
    """Whether its copies stay when it leaves the build, as those of a chart's crds/ folder do."""
    annotations: dict[str, str] | None = None
    """More annotations for its federated object."""
    decrypted: Json | None = None
    """For a Secret with encrypted values, the `type` and `data` of its source."""
    step: OrderStep | None = None

    @classmethod
    def read(cls, row: list[Any]) -> "Built":
        """Return the object from its form in JSON."""
        per_member = [(tuple(path), template) for path, template in row[1]]
        filled = [Filled(tuple(path), *rest) for path, *rest in row[2]]
        built = cls(row[0], per_member, filled, *row[3:])
        return built._replace(step=OrderStep(*built.step)) if built.step else built


def describe(obj: Json) -> str:
    namespace, name = dig(obj, "metadata", "namespace"), dig(obj, "metadata", "name")
    return f"{obj.get('kind')} {f'{namespace}/' if namespace else ''}{name}"


def without_skipped_hooks(build: Iterable[Built], warn: Callable[[str], None]) -> list[Built]:
    """Return the build less Helm's test, rollback and delete hooks, each named to `warn`."""
    kept = []
    for each in build:
        if warning := skipped_hook(each.obj):
            warn(warning)
        else:
            kept.append(each)
    return kept


def skipped_hook(obj: Json) -> str | None:
    """Return the warning for a hook that is never delivered, or None for any other object."""
    reason = hooks.reason_to_skip(obj)
    return reason and f"{describe(obj)} is skipped: {reason}"


def asks_to_be_kept(obj: Json) -> bool:
    """Whether Helm would leave the object behind when it uninstalls its chart."""
    return bool(dig(obj, "metadata", "annotations", "helm.sh/resource-policy") == "keep")
