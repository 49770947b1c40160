"""`validate`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli import files, options, output, scenarios
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.cli.running import FAILURE

if TYPE_CHECKING:
    from kubefed_py.manifests.reader import Manifests
    from kubefed_py.preview.validate import ValidationReport

app = Commands()


@app.host_command()
def validate(
    host: HostOptions,
    filenames: files.Filenames = None,
    recursive: files.Recursive = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Ask no cluster; use built-in schemas and CRDs.")
    ] = False,
    form: Annotated[output.Format | None, options.output_flag("Print data, not lines.")] = None,
    namespace: options.Namespace = None,
    source_roots: scenarios.SourceRoots = None,
    member_contexts: options.MemberContexts = None,
    allowed_plugins: options.AllowedPlugins = None,
) -> None:
    """Check federated objects, and each copy against the schema of its member."""
    from kubefed_py.preview.scenario import holds_fleet
    from kubefed_py.preview.validate import validate_offline

    manifests = files.read_checked(filenames, recursive)
    host = replace(host, allowed_plugins=allowed_plugins)
    needs_no_host = holds_fleet(manifests) or not manifests.documents or not host.has_kubeconfig
    with files.reported_on_failure(manifests):
        offline = offline or (needs_no_host and not member_contexts)
        scenarios.show_notes(
            scenarios.expand(manifests, host, namespace, source_roots, offline=offline)
        )
        if offline:
            report = validate_offline(scenarios.offline(manifests, host, namespace))
        else:
            from kubefed_py.preview.validate_fleet import validate

            contexts = member_contexts or ()
            report = host.run(validate, manifests, namespace, contexts)
    _print(report, manifests, form)
    if not report.passes:
        raise typer.Exit(FAILURE)


def _print(report: "ValidationReport", manifests: "Manifests", form: output.Format | None) -> None:
    if form:
        output.dump(report.to_json(), form)
    else:
        for finding in report.findings:
            output.say(str(finding).replace("\n", "\\n"))
    for warning in sorted(manifests.warnings, key=lambda each: (each.source, each.line or 0)):
        output.warn(str(warning))
    for note in report.notes:
        output.note(f"note: {note}")
    for member, why in report.unreachable.items():
        output.note(f"error: {member} was not checked: {why}")
    output.note(f"objects: {len(manifests.documents)}, findings: {len(report.findings)}")
