"""Printing a diff's result: what would change in members."""

from collections.abc import Collection, Iterable, Sequence

from kubefed_py.cli.output import note, one_line, say, warn
from kubefed_py.preview.abridging import abridged
from kubefed_py.preview.difference import Difference
from kubefed_py.preview.findings import DiffFinding, DiffResult, Effect, Risk

_COLOURS = {"+": "green", "-": "red", "~": "yellow"}
_MOST_MEMBERS = 20


def subject(finding: DiffFinding, members: list[str]) -> str:
    """Return the object that a finding is about, and the members concerned."""
    more = f" and {len(members) - _MOST_MEMBERS} more" if members[_MOST_MEMBERS:] else ""
    where = f" in {', '.join(members[:_MOST_MEMBERS])}{more}" if members else ""
    return one_line(f"{finding.kind} {finding.key}{where}")


def show_all(result: DiffResult) -> None:
    """Print the findings and the summary. Warnings go to stderr."""
    shown = []
    for finding, concerned in result.findings():
        if finding.effect is not Effect.WARNED:
            shown.append((finding, concerned))
            continue
        for detail in finding.details:
            warn(f"{subject(finding, concerned)}: {detail}")
    show(shown)
    # With nothing to show, stdout stays empty, as with any diff.
    (say if shown or result.unreachable else note)(summary(result))


def show_notes(result: DiffResult) -> None:
    """Print the notes, and the members that were not checked, to stderr."""
    for text in result.notes:
        note(f"note: {text}")
    for failure in unchecked(result):
        note(f"error: {failure}")


def unchecked(result: DiffResult) -> list[str]:
    """Return a message for each member that could not be checked."""
    return [f"{name} was not checked: {why}" for name, why in sorted(result.unreachable.items())]


def at_risk(result: DiffResult, fail_on: Collection[Risk]) -> list[str]:
    """Return a message for each finding that `--fail-on` counts as trouble."""
    return [
        f"--fail-on {risk}: {subject(finding, members)}: {finding.effect}"
        for risk in fail_on
        for finding, members in result.at_risk(risk)
    ]


def show(findings: Iterable[tuple[DiffFinding, list[str]]]) -> None:
    for finding, members in findings:
        say(f"{subject(finding, members)}: {finding.effect}")
        for detail in finding.details:
            say(f"  {detail}")
        show_fields(finding.fields, "  ")


def show_fields(fields: Sequence[Difference], indent: str) -> None:
    for line in abridged(fields):
        say(indent + line.replace("\n", "\\n"), _COLOURS[line.lstrip()[0]])


def summary(result: DiffResult) -> str:
    """Return one line that counts the findings by effect."""
    counts = ", ".join(f"{count} {effect}" for effect, count in result.counts().items())
    missed = ", ".join(sorted(result.unreachable))
    return f"{counts}; not checked: {missed}" if missed else counts
