"""The `Warning` headers of an API server's answers.

A listener is set for a task, and for all that the task starts. Only the innermost one hears. It
hears of requests for single objects, and not of lists: we list every type that discovery names, so
a deprecation there is nothing that the user could act on.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from kubefed_py.objects import Json

_QUOTED = r'"((?:[^"\\]|\\.)*+)"'
_WARNING = re.compile(rf"(?:^|,) *([0-9]{{3}}) \S+ {_QUOTED}(?: {_QUOTED})?")
_NAME = r"[-.:/\w]*"
_HOLDS_NO_VALUE = re.compile(
    rf'would violate PodSecurity "{_NAME}"'
    rf"|Validation failed for ValidatingAdmissionPolicy '{_NAME}' with binding '{_NAME}'"
    r"|(?:[-.a-z0-9]+/)?v[0-9]\w* \w+ is deprecated in v[0-9.]+\+"
    r'|unknown field "[][.\w]+"'
)
_HINT = "may quote a secret value, so ask with `kubectl --dry-run=server`"


class _Listener(NamedTuple):
    hear: Callable[[str], None]
    is_sensitive: Callable[[Json], bool]


_listener: ContextVar[_Listener | None] = ContextVar("listener", default=None)
only_outlines: ContextVar[bool] = ContextVar("only_outlines", default=False)
"""Set by a caller that knows that the objects of its requests are sensitive."""


def parse(headers: Iterable[str]) -> list[str]:
    """Return the texts of the warnings with code 299, the only one that Kubernetes uses."""
    found = (each for header in headers for each in _WARNING.findall(header))
    return [re.sub(r"\\(.)", r"\1", text) for code, text, _ in found if code == "299" and text]


def outline(text: str) -> str:
    """Return only the part of a warning that is known to hold no value of the object."""
    if not (start := _HOLDS_NO_VALUE.match(text)):
        return f"the server's warning {_HINT}"
    return text if start[0] == text else f"{start[0]}; the rest {_HINT}"


@contextmanager
def heard_by(hear: Callable[[str], None], is_sensitive: Callable[[Json], bool]) -> Iterator[None]:
    """Call `hear` with each distinct warning, or with its outline if the object is sensitive.

    A Secret always is. `is_sensitive` gets the server's reply, or `{}` if the request failed.
    """
    heard: set[str] = set()

    def once(text: str) -> None:
        if text not in heard:
            heard.add(text)
            hear(text)

    token = _listener.set(_Listener(once, is_sensitive))
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def collected(*, sensitive: bool) -> Iterator[list[str]]:
    """Yield a list that gains each distinct warning, or its outline if `sensitive`."""
    said: list[str] = []
    with heard_by(said.append, lambda _: sensitive):
        yield said


@contextmanager
def ignoring(words: str) -> Iterator[None]:
    """Keep the warnings that contain `words` from the listener, as its user cannot act on them."""
    outer = _listener.get()

    def hear(text: str) -> None:
        if outer and words not in text:
            outer.hear(text)

    with heard_by(hear, outer.is_sensitive if outer else lambda _: True):
        yield


def pass_on(headers: Iterable[str], reply: Json, *, secret: bool) -> None:
    """Tell the listener, if there is one, of the `Warning` headers that came with one object."""
    if listener := _listener.get():
        for text in parse(headers):
            is_sensitive = secret or only_outlines.get() or listener.is_sensitive(reply)
            listener.hear(outline(text) if is_sensitive else text)
