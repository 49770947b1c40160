"""Versions and ranges as Masterminds/semver v3 reads them, and so as Flux and Helm do."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import re2
from semver import Version

from kubefed_py.api.model import InvalidError

LONGEST_RANGE = 512
_LONGEST_VERSION = 256
_WILDCARDS = ("x", "X", "*")
_ALIASES = {"": "=", "=>": ">=", "=<": "<=", "~>": "~"}

_WORDS = r"[-0-9A-Za-z]+(?:\.[-0-9A-Za-z]+)*"
_SUFFIXES = rf"(?:-({_WORDS}))?(?:\+{_WORDS})?"
_VERSION = re.compile(rf"v?([0-9]+(?:\.[0-9]+){{0,2}}){_SUFFIXES}")
_PARTIAL = rf"v?([0-9xX*]+(?:\.[0-9xX*]+){{0,2}}){_SUFFIXES}"
_TERM = rf"(!=|>=|=>|<=|=<|~>|[=<>~^]|)\s*{_PARTIAL}"
# RE2, since these would make `re` backtrack without end.
_TERMS = re2.compile(rf"\s*{_TERM}(?:(?:\s*,|\s)\s*{_TERM})*\s*")
_SPAN = re2.compile(rf"\s*(?P<low>{_PARTIAL})\s+-\s+(?P<high>{_PARTIAL})\s*")


def parse(text: str) -> Version | None:
    """Return the version that `text` spells, if any. A `v` or missing parts are allowed."""
    found = _VERSION.fullmatch(text) if len(text) <= _LONGEST_VERSION else None
    return _version(found[1].split("."), found[2]) if found else None


def _version(numbers: list[str], prerelease: str | None) -> Version | None:
    if not all(each.isdecimal() and int(each) < 2**64 for each in numbers):
        return None
    if any(re.fullmatch("0[0-9]+", word) for word in (prerelease or "").split(".")):
        return None
    major, minor, patch = [*map(int, numbers), 0, 0, 0][:3]
    return Version(major, minor, patch, prerelease or None)


@dataclass(frozen=True)
class _Term:
    """One comparison, such as `>=1.2`."""

    operator: str
    bound: Version
    parts: int
    """How many of the bound's numbers were given: 2 for `1.2` and for `1.2.x`."""

    def admits(self, version: Version) -> bool:
        bound, parts = self.bound, self.parts
        given, wanted = version.to_tuple()[:3], bound.to_tuple()[:3]
        is_partial = parts in (1, 2)

        def shares(count: int) -> bool:
            return given[:count] == wanted[:count]

        match self.operator:
            case "<":
                return version < bound
            case ">=":
                return version >= bound
            case ">":
                return given[:parts] > wanted[:parts] if is_partial else version > bound
            case "<=":
                count = parts or 2  # `<=*` means `<=0.0`
                return version <= bound if parts == 3 else given[:count] <= wanted[:count]
            case "!=" if is_partial:
                return not shares(parts) or (parts == 2 and version.prerelease != bound.prerelease)
            case "!=":
                return version != bound
            case "=" if parts == 3:
                return version == bound
            case "^":
                # Up to the first number that is not zero, or the last that is given.
                count = next((n for n in (1, 2) if wanted[n - 1] or parts == n), 3)
                return version >= bound and shares(count)
            case _:  # `~`, and `=` with a wildcard. `~0.0.0` is open, like `*`.
                is_open = not is_partial and not any(wanted)
                return version >= bound and (is_open or shares(1 if parts == 1 else 2))


@dataclass(frozen=True)
class Range:
    """Alternatives, parted by `||`, of terms that must all hold."""

    alternatives: tuple[tuple[_Term, ...], ...]

    @classmethod
    def parse(cls, text: str) -> "Range":
        """Return the range that `text` spells. Raises InvalidError."""
        if len(text) > LONGEST_RANGE:
            raise InvalidError(f"has over {LONGEST_RANGE} characters; shorten it")
        plain = _SPAN.sub(r">=\g<low>, <=\g<high> ", text) if text.isascii() else ""
        alternatives = tuple(map(_terms, plain.split("||")))
        if not all(alternatives):
            raise InvalidError(f"{text!r} is no range; write one like `>=1.2 <2` or `1.x`")
        return cls(alternatives)

    def admits(self, version: Version) -> bool:
        """Whether the version is in range. A prerelease needs an alternative that names one."""
        return any(
            all(term.admits(version) for term in terms)
            for terms in self.alternatives
            if not version.prerelease or any(term.bound.prerelease for term in terms)
        )

    def highest(self, names: Iterable[str]) -> list[str]:
        """Return the names of the highest version in range. Build metadata can make it several."""
        admitted = {name: each for name in names if (each := parse(name)) and self.admits(each)}
        top = max(admitted.values(), default=None)
        return [name for name, version in admitted.items() if version == top]


def _terms(text: str) -> tuple[_Term, ...]:
    """Return the terms of one alternative, or none if it is not valid."""
    if not _TERMS.fullmatch(text):
        return ()
    terms = []
    for operator, spelt, prerelease in re.findall(_TERM, text):
        numbers = spelt.split(".")
        parts = next((at for at, each in enumerate(numbers) if each in _WILDCARDS), len(numbers))
        if (bound := _version(numbers[:parts], prerelease)) is None:
            return ()
        terms.append(_Term(_ALIASES.get(operator, operator), bound, parts))
    return tuple(terms)
