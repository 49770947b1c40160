"""The name of a federated object's copies, and what can be wrong with it."""

from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.codes import Reason
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem, is_subdomain
from kubefed_py.api.target_names import federated_name, why_unusable
from kubefed_py.objects import Resource

_NAME = ("metadata", "name")
_ANNOTATION = ("metadata", "annotations", names.TARGET_NAME_ANNOTATION)


class Naming(NamedTuple):
    """The name of an object's copies. With a `failure` they are left alone until it is deleted."""

    name: str
    failure: Condition | None = None


def read_naming(target: Resource, own: str, annotated: str | None, placed_as: str | None) -> Naming:
    """Return the name of the copies of the federated object that is named `own`.

    `placed_as` is the name of the copies that it has. They keep it whatever becomes of the
    annotation, so that no edit leaves them behind and a deletion still finds them.
    """
    problem = None if annotated is None else _annotation_problem(target, own, annotated)
    wanted = own if annotated is None or problem else annotated
    name = placed_as or wanted
    if name != wanted or (placed_as and problem):
        cure = "remove it" if name == own else f"set it to {name!r}"
        why = f"the copies are named {name!r}, and cannot be renamed; {cure}, or delete the object"
        problem = Problem.at(_ANNOTATION, why)
    return Naming(name, Condition.of(Reason.INVALID_NAME, problem) if problem else None)


def _annotation_problem(target: Resource, own: str, annotated: str) -> Problem | None:
    """Return why the annotation does not give the copies their name, or None if it does."""
    if is_subdomain(annotated):
        cure = f"remove it, and name the object {annotated}"
        return Problem.at(_ANNOTATION, f"is only for a name that is no DNS name; {cure}")
    if why := why_unusable(target.group, target.kind, annotated):
        return Problem.at(_ANNOTATION, f"no {target.kind} can be named {annotated!r}: {why}")
    if (right := federated_name(annotated)) != own:
        return Problem.at(_NAME, f"must be {right}, for copies named {annotated!r}")
    return None
