"""The APIs that a member serves, as `status.apiVersions` lists them for Helm."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from kubefed_py.objects import Resource

LARGEST_LIST = 256 * 2**10
"""In bytes. The host would refuse a member's whole status for a huge list."""


class ServedApis(NamedTuple):
    """What one look at a member's discovery has found."""

    entries: tuple[str, ...]
    failed_groups: frozenset[str] = frozenset()

    @classmethod
    def of(cls, served: Iterable[Resource], failed_groups: Iterable[str] = ()) -> "ServedApis":
        entries = (e for r in served for e in (r.api_version, f"{r.api_version}/{r.kind}"))
        return cls(_bounded(entries), frozenset(failed_groups))

    def after(self, earlier: Iterable[str]) -> tuple[str, ...]:
        """Return the list to store. A group that did not answer keeps its `earlier` entries."""
        if not self.failed_groups:
            return self.entries
        kept = (each for each in earlier if each.partition("/")[0] in self.failed_groups)
        return _bounded((*self.entries, *kept))


@lru_cache(maxsize=64)
def shared(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Return one tuple for equal lists, since most members serve the same APIs."""
    return tuple(map(sys.intern, entries))


def _bounded(entries: Iterable[str]) -> tuple[str, ...]:
    """Return the entries that fit, sorted. The kinds of the largest groups are left out first."""
    parts: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for each in set(entries):
        is_kind = each.count("/") == (1 if each.startswith("v1/") else 2)
        parts[is_kind, each.partition("/")[0]].append(each)
    kept, room = [], LARGEST_LIST
    for part in sorted(parts, key=lambda part: (part[0], len(parts[part]), part[1])):
        if (size := sum(len(f'"{each}",'.encode()) for each in parts[part])) <= room:
            kept += parts[part]
            room -= size
    return shared(tuple(sorted(kept)))
