"""A diff's result as a comment on a pull request. Users' text appears only as code."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from kubefed_py.cli import diffs
from kubefed_py.cli.output import plain
from kubefed_py.manifests.reader import Manifests
from kubefed_py.preview.abridging import abridged
from kubefed_py.preview.findings import DiffFinding, DiffResult, Effect, Risk

# GitHub takes 65,536 characters. The rest is for what a pipeline puts around it.
LARGEST = 60_000
_UNFOLDED_LINES = 8
_WIDEST = 1000
_MOST_DANGEROUS_FIRST = (
    *(Effect.FAILED, Effect.AWAITS_APPROVAL, Effect.REMOVED, Effect.PRUNED, Effect.RECREATED),
    *(Effect.ADOPTED, Effect.RELEASED, Effect.HELD, Effect.CHANGED, Effect.CREATED),
    *(Effect.SKIPPED, Effect.WARNED),
)
# A flood of errors must leave room for the removals.
_MOST_ERRORS = 20


class _Entry(NamedTuple):
    """One item of the comment. A lower rank comes first, and the body may be left out."""

    rank: int
    head: str
    body: str = ""


def comment(result: DiffResult, manifests: Manifests, fail_on: Collection[Risk]) -> str:
    """Return at most `LARGEST` bytes: the summary, and then the most dangerous findings first."""
    errors = [*map(str, manifests.errors), *diffs.unchecked(result)]
    risks = [risk for risk in fail_on if result.at_risk(risk)]
    if errors or risks or result.has_errors:
        headline = "The check failed"
    else:
        headline = "Differences" if result.differs else "No differences"
    counts = ", ".join(f"{count} {effect}" for effect, count in result.counts().items())
    causes = [f"Errors: {len(errors)}."] if errors else []
    causes += [f"`--fail-on` found: {', '.join(risks)}."] if risks else []
    summary = f"### {headline}: {counts}\n\n" + (f"{' '.join(causes)}\n\n" if causes else "")

    last = len(_MOST_DANGEROUS_FIRST)
    entries = [
        *(_line(-1 if at < _MOST_ERRORS else last, "error", e) for at, e in enumerate(errors)),
        *(_finding(*each) for each in result.findings()),
        *(_line(last + 1, "warning", str(each)) for each in manifests.warnings),
        *(_line(last + 1, "note", each) for each in result.notes),
    ]
    return summary + "".join(_fitted(entries, LARGEST - _size(summary)))


def _fitted(entries: Sequence[_Entry], room: int) -> Iterator[str]:
    """Yield what fits in `room`: of each rank, first the heads and then their details."""
    ending = "Left out for length: {} entries, and the details of {}. `-o json` has all changes.\n"
    room -= 2 * len(ending)
    unnamed = cut = 0
    for _, ranked in groupby(sorted(entries, key=lambda each: each.rank), lambda each: each.rank):
        named = []
        for entry in ranked:
            if unnamed or _size(entry.head) > room:
                unnamed += 1
            else:
                room -= _size(entry.head)
                named.append(entry)
        for entry in named:
            # Details never take the last of the room, which is for naming the next ranks.
            fits = not entry.body or _size(entry.body) <= room - LARGEST // 4
            room -= _size(entry.body) if fits else 0
            cut += not fits
            yield entry.head + entry.body if fits else entry.head
    if unnamed or cut:
        yield ending.format(unnamed, cut)


def _finding(finding: DiffFinding, members: list[str]) -> _Entry:
    rank = _MOST_DANGEROUS_FIRST.index(finding.effect)
    lines = [*(f"# {detail}" for detail in finding.details), *abridged(finding.fields)]
    body = _block(lines) if lines else ""
    if len(lines) > _UNFOLDED_LINES:
        body = f"<details><summary>{len(lines)} lines</summary>\n\n{body}</details>\n\n"
    return _line(rank, finding.effect, diffs.subject(finding, members))._replace(body=body)


def _line(rank: int, word: str, text: str) -> _Entry:
    text = _one_line(text)
    ticks = _ticks(text, 1)
    return _Entry(rank, f"**{word}** {ticks} {text} {ticks}\n\n")


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(map(_one_line, lines))
    fence = _ticks(text, 3)
    return f"{fence}diff\n{text}\n{fence}\n\n"


def _one_line(text: str) -> str:
    line = plain(text).replace("\n", "\\n")
    return line if len(line) <= _WIDEST else f"{line[:_WIDEST]}..."


def _ticks(text: str, least: int) -> str:
    """Return more backticks than `text` has in a row, so that nothing in it can end the code."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _size(text: str) -> int:
    return len(text.encode())
