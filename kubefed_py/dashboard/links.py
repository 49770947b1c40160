"""The pages' addresses. All that a reader has chosen, such as a filter, is in the URL."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote

from yarl import URL

from kubefed_py.objects import Key
from kubefed_py.problems.view import Ref

T = TypeVar("T")


def to_object(ref: Ref, member: str = "") -> URL:
    resource, key = ref
    url = _path("objects", resource.name, *filter(None, key))
    return url.with_query(member=member) if member else url


def to_rollout(key: Key) -> URL:
    return _path("rollouts", *key)


def to_member(name: str) -> URL:
    return _path("members", name)


def to_search(text: str) -> URL:
    return URL("/").with_query(q=text).with_fragment("applications")


def changed(url: URL, **parameters: str | int | Sequence[str]) -> URL:
    """Return the URL with these parameters, on its first page. An empty one is left out."""
    kept = url.without_query_params("page", *parameters)
    return kept.extend_query({name: value for name, value in parameters.items() if value})


class Paged(NamedTuple, Generic[T]):
    """The part of a long list that a URL's `page` asks for."""

    items: Sequence[T]
    first: int
    """The position of the first item, from 1."""
    total: int
    previous: URL | None
    next: URL | None


def paged(items: Sequence[T], url: URL, size: int, usual: int = 0) -> Paged[T]:
    """Return the page that the URL names, or else the one with the item at position `usual`.

    A number that is too high, as after a deletion, means the last.
    """
    given = url.query.get("page", "")
    last = max((len(items) - 1) // size + 1, 1)
    number = min(max(int(given[:9]), 1), last) if given.isdecimal() else usual // size + 1
    start = (number - 1) * size
    previous = changed(url, page=number - 1) if number > 1 else None
    following = changed(url, page=number + 1) if number < last else None
    return Paged(items[start : start + size], start + 1, len(items), previous, following)


def _path(*segments: str) -> URL:
    return URL("".join(f"/{quote(each, safe='')}" for each in segments), encoded=True)
