"""`render`, `diff` and `explain`."""

from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import files, options, output, scenarios
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.cli.running import FAILURE
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

if TYPE_CHECKING:
    from kubefed_py.plan.render import Copy
    from kubefed_py.preview.findings import Risk

app = Commands()

Members = Annotated[
    list[str] | None,
    typer.Option("--cluster", metavar="NAME", help="Only this member. Repeatable."),
]
ShowSecrets = Annotated[bool, typer.Option("--show-secrets", help="Do not mask Secrets' values.")]

_DIFFERS = 1


class DiffFormat(StrEnum):
    """The values of `diff -o`."""

    JSON = "json"
    YAML = "yaml"
    MARKDOWN = "markdown"


@app.host_command()
def render(
    host: HostOptions,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
    members: Members = None,
    namespace: options.Namespace = None,
    source_roots: scenarios.SourceRoots = None,
    show_secrets: Annotated[
        bool,
        typer.Option("--show-secrets", help="Do not mask what has a secret variable or a source."),
    ] = False,
    form: Annotated[
        output.Format, options.output_flag("JSON maps members to their copies.")
    ] = output.Format.YAML,
) -> None:
    """Print what each member would get. With KubeFedClusters in the files, no host is needed."""
    from kubefed_py.manifests.writer import to_yaml
    from kubefed_py.preview.render import printable, render
    from kubefed_py.preview.scenario import holds_fleet
    from kubefed_py.redact import masked_object

    manifests = files.read_checked(filenames, recursive)
    with files.reported_on_failure(manifests):
        offline = holds_fleet(manifests)
        expansion = scenarios.expand(manifests, host, namespace, source_roots, offline=offline)
        scenario = scenarios.load(manifests, host, namespace)
        copies, notes, secret = render(scenario, members or (), expansion.built)
    masked = set() if show_secrets else secret

    def shown(copy: "Copy") -> Json:
        return masked_object(printable(copy)) if copy.hash in masked else printable(copy)

    if form is output.Format.JSON:
        output.dump({name: list(map(shown, got)) for name, got in copies.items()}, form)
    else:
        texts: dict[str, str] = {}
        for name, got in copies.items():
            for copy in got:
                if copy.hash not in texts:
                    texts[copy.hash] = to_yaml(shown(copy))
            output.emit("".join(f"---\n# cluster: {name}\n{texts[copy.hash]}" for copy in got))
    if masked:
        notes.append(
            "copies that hold secret values are masked; to apply them, pass --show-secrets"
        )
    for text in (*scenario.notes(), *notes):
        output.note(f"note: {text}")
    scenarios.show_notes(expansion)
    files.finish(manifests)


@app.host_command()
def diff(
    host: HostOptions,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
    members: Members = None,
    namespace: options.Namespace = None,
    source_roots: scenarios.SourceRoots = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="removals|held|adoptions",
            help="Count these as trouble. Repeatable, or comma-separated.",
        ),
    ] = None,
    member_contexts: options.MemberContexts = None,
    allowed_plugins: options.AllowedPlugins = None,
    show_secrets: ShowSecrets = False,
    max_removals: Annotated[
        int | None, typer.Option(min=0, help="The controller's --max-removals, if it is set.")
    ] = None,
    form: Annotated[
        DiffFormat | None, options.output_flag("Print data, or a comment for a pull request.")
    ] = None,
) -> None:
    """Show what the files would create, change and remove in members; with no -f, drift.

    Exits 0 if nothing differs, 1 if something does, and 255 on trouble.
    """
    from kubefed_py.cli import diffs, markdown
    from kubefed_py.features.removals.guard import RemovalLimit
    from kubefed_py.manifests.reader import Manifests
    from kubefed_py.preview.diff import DiffRequest, diff

    risks = _risks(fail_on or [])
    manifests = files.read_checked(filenames, recursive) if filenames else Manifests()
    limit = RemovalLimit() if max_removals is None else RemovalLimit(max_removals)
    host = replace(host, allowed_plugins=allowed_plugins)
    with files.reported_on_failure(manifests):
        request = DiffRequest(
            manifests if filenames else None,
            namespace,
            members or (),
            member_contexts or (),
            limit,
            show_secrets,
            scenarios.expand(manifests, host, namespace, source_roots, offline=False),
        )
        result = host.run(diff, request)
    if form is DiffFormat.MARKDOWN:
        output.emit(markdown.comment(result, manifests, risks))
    elif form:
        output.dump(result.to_json(), output.Format(form))
    else:
        diffs.show_all(result)
    diffs.show_notes(result)
    failures = diffs.at_risk(result, risks)
    for failure in failures:
        output.note(f"error: {failure}")
    if filenames:
        files.finish(manifests)
    if failures or result.has_errors:
        raise typer.Exit(FAILURE)
    if result.differs:
        raise typer.Exit(_DIFFERS)


def _risks(flags: list[str]) -> list["Risk"]:
    """Return the risks that `--fail-on` names."""
    from kubefed_py.preview.findings import Risk

    words = [word.strip() for flag in flags for word in flag.split(",")]
    if wrong := [word for word in words if word not in list(Risk)]:
        raise KubeFedError(f"--fail-on: {wrong[0]!r} is none of {', '.join(Risk)}")
    return [risk for risk in Risk if risk in words]


@app.host_command()
def explain(
    host: HostOptions,
    target: Annotated[str, typer.Argument(metavar="KIND/NAME")],
    name: Annotated[str | None, typer.Argument(hidden=True)] = None,
    members: Members = None,
    namespace: options.Namespace = None,
    show_secrets: ShowSecrets = False,
    form: Annotated[output.Format | None, options.output_flag("Print data, not text.")] = None,
) -> None:
    """Say why each member gets a copy or not, what overrides change, and what blocks it."""
    from kubefed_py.preview.explain import explain

    wanted = f"{target}/{name}" if name else target
    explanation = host.run(explain, wanted, namespace, members or (), show_secrets=show_secrets)
    if form:
        output.dump(explanation, form)
        return
    place = f" in {explanation['namespace']}" if explanation["namespace"] else ""
    output.say(f"{explanation['kind']}/{output.one_line(explanation['name'])}{place}")
    for warning in explanation["warnings"]:
        output.say(f"  warning: {warning}")
    for member in explanation["clusters"]:
        _show_member(member)


def _show_member(member: Json) -> None:
    """Print one member's part of an explanation."""
    from kubefed_py.cli import diffs
    from kubefed_py.preview.difference import Difference

    output.say(f"\n{member['name']}: {'selected' if member['selected'] else 'not selected'}")
    for reason in member["reasons"]:
        output.say(f"  {reason}")
    for step in member["overrides"]:
        idle = "" if step["changes"] else " changes nothing"
        output.say(f"  {step['source']}: {step['op']} {step['path']}{idle}")
        diffs.show_fields(list(map(Difference.of, step["changes"])), "    ")
    if member["scheduledReplicas"] is not None:
        output.say(f"  the preference sets spec.replicas to {member['scheduledReplicas']}")
    if member["later"]:
        output.say(f"  it is given release {member['release']} now, and later:")
        diffs.show_fields(list(map(Difference.of, member["later"])), "    ")
    for delay in member["delays"]:
        output.say(f"  a change {delay}")
    for blocker in member["blockers"]:
        output.say(f"  blocked: {blocker['code']}: {blocker['message']}", "red")
    if member["selected"] and not member["blockers"]:
        output.say("  it holds this copy", "green")
