"""Printing what would change in members."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kubefed_py.cli.output import note, say

if TYPE_CHECKING:
    from kubefed_py.rules.findings import Finding, Forecast

_COLOURS = {"+": "green", "-": "red", "~": "yellow"}


def subject(finding: "Finding", members: list[str]) -> str:
    where = f" in {', '.join(members)}" if members else ""
    return f"{finding.kind} {finding.key}{where}"


def show_all(forecast: "Forecast") -> None:
    from kubefed_py.rules.findings import Effect

    shown = []
    for finding, concerned in forecast.findings():
        if finding.effect is not Effect.WARNED:
            shown.append((finding, concerned))
            continue
        for detail in finding.details:
            note(f"warning: {subject(finding, concerned)}: {detail}")
    show(shown)
    # With nothing to show, stdout stays empty, as with any diff.
    (say if shown or forecast.unreachable else note)(summary(forecast))


def show_notes(forecast: "Forecast") -> None:
    for remark in forecast.notes:
        note(f"note: {remark}")
    for member, why in sorted(forecast.unreachable.items()):
        note(f"error: {member} was not checked: {why}")


def show(findings: Iterable[tuple["Finding", list[str]]]) -> None:
    for finding, members in findings:
        say(f"{subject(finding, members)}: {finding.effect}")
        for detail in finding.details:
            say(f"  {detail}")
        show_fields(map(str, finding.fields), "  ")


def show_fields(lines: Iterable[str], indent: str) -> None:
    for line in lines:
        say(indent + line.replace("\n", "\\n"), _COLOURS[line[0]])


def summary(forecast: "Forecast") -> str:
    counts = ", ".join(f"{count} {effect}" for effect, count in forecast.counts().items())
    missed = ", ".join(sorted(forecast.unreachable))
    return f"{counts}; not checked: {missed}" if missed else counts
