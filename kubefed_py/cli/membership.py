"""`init`, `join`, `unjoin` and `detach`."""

import re
from typing import Annotated, Any, Literal

import orjson
import typer

from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

app = Commands()

_Name = Annotated[str, typer.Argument(help="The member's name, or a context to derive it from.")]
_ClusterContext = Annotated[str | None, typer.Option(help="The member's context, if not its name.")]
_HostName = Annotated[
    str | None, typer.Option(help="The host's name in the member's account, if not its context.")
]


@app.host_command(with_dry_run=True)
def init(
    host: HostOptions,
    scope: Annotated[
        Literal["Cluster", "Namespaced"] | None,
        typer.Option(help="Federate every namespace (the default), or only the control plane's."),
    ] = None,
    tenant_roles: Annotated[
        bool,
        typer.Option(
            "--tenant-roles", help="Also install the roles that the chart has for tenants."
        ),
    ] = False,
) -> None:
    """Prepare a host: namespace, CRDs, default types and KubeFedConfig. Safe to rerun."""
    from kubefed_py.admin import install

    host.run(install.init, scope, tenant_roles=tenant_roles)


@app.host_command(with_dry_run=True)
def join(
    host: HostOptions,
    name: _Name,
    cluster_context: _ClusterContext = None,
    host_cluster_name: _HostName = None,
    cluster_labels: Annotated[
        list[str] | None, typer.Option(help="Labels for placement: k=v,...")
    ] = None,
    cluster_values: Annotated[
        list[str] | None, typer.Option(help="Values for overrides: k=v,... or a JSON map.")
    ] = None,
    api_endpoint: Annotated[
        str | None, typer.Option(help="Where the controller reaches it, if not where you do.")
    ] = None,
    proxy_url: Annotated[
        str | None, typer.Option(help="The controller's proxy, if not yours. Empty for none.")
    ] = None,
    verify: Annotated[
        bool, typer.Option(help="Try the stored connection, and undo the join if it fails.")
    ] = True,
    secret_name: Annotated[
        str | None, typer.Option(help="The host's Secret for its token.")
    ] = None,
    error_on_existing: Annotated[
        bool | None,
        typer.Option(
            help="Refuse, or update, any existing object. By default, update only our own."
        ),
    ] = None,
) -> None:
    """Add a member. Safe to rerun; a failed join is rolled back."""
    from kubefed_py.admin import join

    request = join.JoinRequest(
        name,
        context=cluster_context,
        host_name=host_cluster_name,
        labels=_labels(",".join(cluster_labels or [])),
        values=_values(cluster_values or []),
        api_endpoint=api_endpoint,
        secret_name=secret_name,
        error_on_existing=error_on_existing,
        proxy_url=proxy_url,
        verify=verify,
    )
    host.run(join.join, request)
    if host.dry_run:
        from kubefed_py.cli import diffs
        from kubefed_py.controlplane.contexts import identify
        from kubefed_py.preview.diff import diff_join

        member, its_context = host.run(identify, name, cluster_context)
        result = host.run(diff_join, member, its_context, request.labels, request.values)
        diffs.show_all(result)
        diffs.show_notes(result)


@app.host_command(with_dry_run=True)
def unjoin(
    host: HostOptions,
    name: _Name,
    cluster_context: _ClusterContext = None,
    host_cluster_name: _HostName = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on if the member cannot be cleaned up.")
    ] = False,
    delete_resources: Annotated[
        bool,
        typer.Option(
            "--delete-resources",
            help="Delete its copies, unless data or what is not ours would go.",
        ),
    ] = False,
) -> None:
    """Remove a member and what `join` created. Its copies stay, unless you ask."""
    from kubefed_py.admin import unjoin

    host.run(
        unjoin.unjoin,
        name,
        context=cluster_context,
        host_name=host_cluster_name,
        force=force,
        delete_resources=delete_resources,
    )


def _labels(text: str) -> dict[str, str]:
    """Return the labels in `k=v,...`."""
    labels = {}
    for pair in filter(None, map(str.strip, text.split(","))):
        key, equals, value = pair.partition("=")
        if not equals:
            raise KubeFedError(f"--cluster-labels: {pair!r} has no value; write key=value")
        labels[key] = value
    return labels


def _values(flags: list[str]) -> Json:
    """Return the merge patch that the flags give. Each is `a.b=1,c=text` or a JSON map."""
    values: Json = {}
    for flag in filter(None, map(str.strip, flags)):
        if flag.startswith("{"):
            _merge(values, _typed(flag, "the map"))
            continue
        # Any other comma is part of a value, as in zones=["a","b"].
        for pair in re.split(r", *(?=[-\w./]+=)", flag):
            key, equals, text = pair.partition("=")
            if not (equals and all(key.split("."))):
                raise KubeFedError(f"--cluster-values: write key=value or a JSON map, not {pair!r}")
            value = _typed(text, key)
            for step in reversed(key.split(".")):
                value = {step: value}
            _merge(values, value)
    return values


def _typed(text: str, what: str) -> Any:
    """Return what `text` is as JSON, or else the text. A version such as 1.10 stays text."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if text.startswith(("{", "[", '"')):
            raise KubeFedError(f"--cluster-values: {what} is not valid JSON: {error}") from None
        return text
    return text if type(value) in (int, float) and str(value) != text else value


def _merge(values: Json, more: Json) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            _merge(values[key], value)
        else:
            values[key] = value


@app.host_command(with_dry_run=True)
def detach(host: HostOptions) -> None:
    """Drop our finalizers, and leave copies to other tools, once the controller has stopped."""
    from kubefed_py.admin.detach import detach

    host.run(detach)
