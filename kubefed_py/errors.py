"""The one kind of error that is shown to people, and a way to keep its text short."""

from collections.abc import Iterable

_MOST_NAMED = 5
_LONGEST_NAME = 300


class KubeFedError(Exception):
    """A failure whose text says what is wrong and what to do, so it needs no traceback."""


def some_of(names: Iterable[str]) -> str:
    """Return the first few names for a message, as in `a, b, c, d, e and 3 more`."""
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(name[:_LONGEST_NAME] for name in listed[:_MOST_NAMED]) + more
