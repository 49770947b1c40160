"""`get`."""

import sys
from contextlib import aclosing
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubefed_py.cli import options, output
from kubefed_py.cli.options import Commands, HostOptions
from kubefed_py.cli.preview import Members, ShowSecrets
from kubefed_py.cli.running import FAILURE
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.objects import Json, Key

if TYPE_CHECKING:
    from kubefed_py.admin.get import GetRequest, MemberListing
    from kubefed_py.controlplane.plane import ControlPlane

app = Commands()

MEMBER_ANNOTATION = "kubefed.io/cluster"
"""Says which member a printed object is from. It is not stored anywhere."""
_NONE = "<none>"


class GetFormat(StrEnum):
    """The values of `get -o`."""

    WIDE = "wide"
    NAME = "name"
    JSON = "json"
    YAML = "yaml"


@app.host_command()
def get(
    host: HostOptions,
    target: Annotated[str, typer.Argument(metavar="KIND[/NAME]")],
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    namespace: options.Namespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")
    ] = False,
    selector: options.LabelQuery = "",
    members: Members = None,
    cluster_selector: Annotated[
        str, typer.Option(metavar="LABELS", help="Only the members with these labels.")
    ] = "",
    member_contexts: options.MemberContexts = None,
    allowed_plugins: options.AllowedPlugins = None,
    show_secrets: ShowSecrets = False,
    form: Annotated[
        GetFormat | None, options.output_flag("Print more columns, names or whole objects.")
    ] = None,
) -> None:
    """List objects of any kind in all members at once, as `kubectl get` does in one.

    Exits 255 if a member cannot be read, or if none has the kind or the named object.
    """
    from kubefed_py.admin.get import GetRequest

    kind, slash, name = (target if name is None else f"{target}/{name}").partition("/")
    if slash and not name:
        raise KubeFedError("the name is empty; write KIND, KIND NAME or KIND/NAME")
    request = GetRequest(
        kind,
        name,
        "" if all_namespaces else namespace or None,
        selector,
        options.split(members),
        cluster_selector,
        member_contexts or (),
        as_table=form not in (GetFormat.JSON, GetFormat.YAML),
        show_secrets=show_secrets,
    )
    listings = replace(host, allowed_plugins=allowed_plugins).run(_show, request, form)
    if any(listing.error for listing in listings):
        raise typer.Exit(FAILURE)


async def _show(
    plane: "ControlPlane", request: "GetRequest", form: GetFormat | None
) -> list["MemberListing"]:
    """Print the members' listings as they come, and return them all."""
    from kubefed_py.admin.get import get

    listings: list[MemberListing] = []
    table = GrowingTable(wide=form is GetFormat.WIDE, namespaces=request.namespace == "")
    async with aclosing(get(plane, request)) as batches:
        async for batch in batches:
            listings += batch
            if form is GetFormat.NAME:
                _show_names(batch, namespaces=request.namespace == "")
            elif form is GetFormat.YAML:
                output.dump_objects(_objects(batch))
            elif form is not GetFormat.JSON:
                table.show(batch)
            sys.stdout.flush()
            for listing in batch:
                if listing.error:
                    output.note(f"error: {listing.member}: {listing.error}")
    listings.sort(key=lambda listing: listing.member)
    if form is GetFormat.JSON:
        errors = {listing.member: listing.error for listing in listings if listing.error}
        output.dump_objects(_objects(listings), output.Format.JSON, errors=errors)
    namespace = plane.default_namespace if request.namespace is None else request.namespace
    _explain_gaps(request, namespace, listings)
    return listings


class GrowingTable:
    """A table that is printed in parts. It has every column that any member gives."""

    def __init__(self, *, wide: bool, namespaces: bool) -> None:
        self._wide = wide
        self._namespaces = namespaces
        self._widths: dict[str, int] = {}

    def show(self, listings: list["MemberListing"]) -> None:
        """Print more rows. They get a new header only if they do not fit under the last one."""
        rows = [row for listing in listings for row in self._rows(listing)]
        widths = dict(self._widths)
        for row in rows:
            for title, text in row.items():
                widths[title] = max(widths.get(title, len(title)), len(text), len(_NONE))
        if widths != self._widths:
            if self._widths:
                output.say("")
            self._widths = widths
            rows.insert(0, {title: title for title in widths})
        for row in rows:
            cells = (row.get(title, _NONE).ljust(width) for title, width in widths.items())
            output.say("   ".join(cells).rstrip())

    def _rows(self, listing: "MemberListing") -> list[dict[str, str]]:
        rows = []
        for key, cells in listing.rows:
            row = {"CLUSTER": listing.member}
            if self._namespaces and key.namespace:
                row["NAMESPACE"] = _text(key.namespace)
            for column, cell in cells.items():
                if self._wide or not column.is_wide:
                    title = _text(column.name.upper())
                    while title in row:  # a CRD may have its own column CLUSTER
                        title += "_"
                    row[title] = _text(cell)
            rows.append(row)
        return rows


def _text(cell: Any) -> str:
    """Return a cell as one line, which is never empty."""
    text = str(cell).lower() if isinstance(cell, bool) else "" if cell is None else str(cell)
    return " ".join(output.plain(text).split()) or _NONE


def _show_names(listings: list["MemberListing"], *, namespaces: bool) -> None:
    for listing in listings:
        if resource := listing.resource:
            kind = f"{resource.kind.lower()}.{resource.group}".rstrip(".")
            for key, _ in listing.rows:
                where = f" {key.namespace}" if namespaces and key.namespace else ""
                output.say(output.one_line(f"{listing.member}{where} {kind}/{key.name}"))


def _objects(listings: list["MemberListing"]) -> list[Json]:
    """Return the members' objects, each annotated with its member."""
    for listing in listings:
        for obj in listing.objects:
            own = obj["metadata"].get("annotations")
            own = own if isinstance(own, dict) else {}
            obj["metadata"]["annotations"] = own | {MEMBER_ANNOTATION: listing.member}
    return [obj for listing in listings for obj in listing.objects]


def _explain_gaps(request: "GetRequest", namespace: str, listings: list["MemberListing"]) -> None:
    """Say what the output lacks. Raise if no member has the kind, or the named object."""
    answered = [listing for listing in listings if not listing.error]
    if not answered:
        return
    member = "member" if len(answered) == len(listings) else "member that answered"
    resource = next((listing.resource for listing in answered if listing.resource), None)
    if resource is None:
        cure = "see `kubectl api-resources`"
        if request.kind == "all":
            cure = "name one kind, such as pods"
        elif request.kind.lower().startswith(("federated", "fleet", "kubefed")):
            cure = "for the host's objects, use `kubefedctl status` or `kubectl get`"
        raise KubeFedError(f"no {member} serves {request.kind!r}; {cure}")
    if without := [listing.member for listing in answered if not listing.resource]:
        output.note(output.one_line(f"{resource.name} is not served by {some_of(without)}"))
    if any(listing.is_masked for listing in answered):
        output.note("values that may be secret are masked; to see them, pass --show-secrets")
    if not any(listing.rows or listing.objects for listing in answered):
        namespace = namespace if resource.namespaced else ""
        if request.name:
            what = f"{resource.kind} {Key(namespace, request.name)}"
            raise KubeFedError(output.one_line(f"no {member} has the {what}"))
        hint = f" in namespace {namespace}; try -A" if namespace else ""
        output.note(output.one_line(f"No {resource.plural} found{hint}."))
