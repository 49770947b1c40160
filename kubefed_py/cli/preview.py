"""`render`, `diff` and `explain`."""

from typing import Annotated

import typer

from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.cli import files, forecasts, options, output, scenarios
from kubefed_py.cli.running import FAILURE
from kubefed_py.objects import Json

app = typer.Typer()

Members = Annotated[
    list[str] | None,
    typer.Option("--cluster", metavar="NAME", help="Only this member. Repeatable."),
]
ShowSecrets = Annotated[bool, typer.Option("--show-secrets", help="Do not mask Secrets' values.")]
Data = Annotated[output.Format | None, typer.Option("--output", "-o", help="Print data, not text.")]

_DIFFERS = 1


@app.command()
def render(
    filenames: files.Filenames = None,
    members: Members = None,
    namespace: options.Namespace = None,
    form: Annotated[
        output.Format, typer.Option("--output", "-o", help="JSON maps members to their copies.")
    ] = output.Format.YAML,
    kubeconfig: options.KubeconfigPath = None,
    context: options.HostContext = None,
    kubefed_namespace: options.SystemNamespace = SYSTEM_NAMESPACE,
) -> None:
    """Print what each member would get. With KubeFedClusters in the files, no host is needed."""
    from kubefed_py.admin.render import printable, render
    from kubefed_py.manifests.writer import to_yaml

    manifests = files.read(filenames)
    host = options.Host(kubeconfig, context, kubefed_namespace)
    with files.reported_on_failure(manifests):
        scenario = scenarios.load(manifests, host, namespace)
        copies = render(scenario, members or ())
    if form is output.Format.JSON:
        output.dump({name: [printable(c) for c in got] for name, got in copies.items()}, form)
    else:
        texts: dict[str, str] = {}
        for name, got in copies.items():
            for copy in got:
                if copy.hash not in texts:
                    texts[copy.hash] = to_yaml(printable(copy))
            output.emit("".join(f"---\n# cluster: {name}\n{texts[copy.hash]}" for copy in got))
    for assumption in scenario.notes():
        output.note(f"note: {assumption}")
    files.finish(manifests)


@app.command()
def diff(
    filenames: files.Filenames = None,
    members: Members = None,
    namespace: options.Namespace = None,
    member_contexts: options.MemberContexts = None,
    allowed_plugins: options.AllowedPlugins = None,
    show_secrets: ShowSecrets = False,
    max_removals: Annotated[
        int | None, typer.Option(min=0, help="The controller's --max-removals, if it is set.")
    ] = None,
    form: Data = None,
    kubeconfig: options.KubeconfigPath = None,
    context: options.HostContext = None,
    kubefed_namespace: options.SystemNamespace = SYSTEM_NAMESPACE,
) -> None:
    """Show what the files would create, change and remove in members; with no -f, drift.

    Exits 0 if nothing differs, 1 if something does, and 255 on trouble.
    """
    from kubefed_py.admin.diff import DiffRequest, diff
    from kubefed_py.manifests.reader import Manifests
    from kubefed_py.rules.removals import Guard

    manifests = files.read(filenames) if filenames else None
    guard = Guard() if max_removals is None else Guard(max_removals)
    request = DiffRequest(
        manifests, namespace, members or (), member_contexts or (), guard, show_secrets
    )
    with files.reported_on_failure(manifests or Manifests()):
        host = options.Host(kubeconfig, context, kubefed_namespace, False, allowed_plugins)
        forecast = host.run(lambda plane: diff(plane, request))
    if form:
        output.dump(forecast.to_json(), form)
    else:
        forecasts.show_all(forecast)
    forecasts.show_notes(forecast)
    if manifests:
        files.finish(manifests)
    if forecast.is_troubled or forecast.differs:
        raise typer.Exit(FAILURE if forecast.is_troubled else _DIFFERS)


@app.command()
def explain(
    target: Annotated[str, typer.Argument(metavar="KIND/NAME")],
    name: Annotated[str | None, typer.Argument(hidden=True)] = None,
    members: Members = None,
    namespace: options.Namespace = None,
    show_secrets: ShowSecrets = False,
    form: Data = None,
    kubeconfig: options.KubeconfigPath = None,
    context: options.HostContext = None,
    kubefed_namespace: options.SystemNamespace = SYSTEM_NAMESPACE,
) -> None:
    """Say why each member gets a copy or not, what overrides change, and what blocks it."""
    from kubefed_py.admin.explain import explain

    wanted = f"{target}/{name}" if name else target
    story = options.Host(kubeconfig, context, kubefed_namespace).run(
        lambda plane: explain(plane, wanted, namespace, members or (), show_secrets=show_secrets)
    )
    if form:
        output.dump(story, form)
        return
    place = f" in {story['namespace']}" if story["namespace"] else ""
    output.say(f"{story['kind']}/{story['name']}{place}")
    for warning in story["warnings"]:
        output.say(f"  warning: {warning}")
    for member in story["clusters"]:
        _tell(member)


def _tell(member: Json) -> None:
    from kubefed_py.rules.difference import Difference

    output.say(f"\n{member['name']}: {'selected' if member['selected'] else 'not selected'}")
    for reason in member["reasons"]:
        output.say(f"  {reason}")
    for step in member["overrides"]:
        idle = "" if step["changes"] else " changes nothing"
        output.say(f"  {step['source']}: {step['op']} {step['path']}{idle}")
        forecasts.show_fields((str(Difference.of(each)) for each in step["changes"]), "    ")
    if member["scheduledReplicas"] is not None:
        output.say(f"  the preference sets spec.replicas to {member['scheduledReplicas']}")
    for delay in member["delays"]:
        output.say(f"  a change {delay}")
    for blocker in member["blockers"]:
        output.say(f"  blocked: {blocker['code']}: {blocker['message']}", "red")
    if member["selected"] and not member["blockers"]:
        output.say("  it holds this copy", "green")
