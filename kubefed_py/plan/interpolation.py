"""`valueTemplate`: a string that names the member, or its labels."""

import re
from collections.abc import Iterator

from kubefed_py.api.model import InvalidError
from kubefed_py.plan.placement import Member

NAME = "cluster.name"
LABEL = "cluster.labels."
_MARK = re.compile(r"\$\$|\$\{([^}]*)(\}?)")


def variables(template: str) -> Iterator[str]:
    """Yield the variables that a template uses.

    Raises InvalidError, which quotes nothing of the template: it may hold a secret.
    """
    for mark in _MARK.finditer(template):
        variable, closed = mark.groups()
        if variable is None:
            continue
        is_known = variable == NAME or (variable.startswith(LABEL) and variable != LABEL)
        if not (closed and is_known):
            raise InvalidError(
                f"the ${{ at character {mark.start() + 1} must be ${{{NAME}}} or "
                f"${{{LABEL}KEY}}; write $$ for a plain $"
            )
        yield variable


def value_of(variable: str, member: Member) -> str | None:
    """Return a variable's value in one member, or None if the member lacks the label."""
    return member.name if variable == NAME else member.labels.get(variable.removeprefix(LABEL))


def interpolate(template: str, member: Member) -> str:
    """Return the template with the member's values, which are never expanded again.

    Raises InvalidError if the member lacks a label.
    """

    def fill(mark: re.Match[str]) -> str:
        value = "$" if mark[1] is None else value_of(mark[1], member)
        if value is None:
            label = mark[1].removeprefix(LABEL)
            raise InvalidError(f"the member has no label {label!r}; label its KubeFedCluster")
        return value

    return _MARK.sub(fill, template)
