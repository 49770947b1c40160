"""The flags that several commands share, and running a command on the host that they name."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, TypeVar

import typer

from kubefed_py.api.names import SYSTEM_NAMESPACE
from kubefed_py.cli.help import CommandGroup
from kubefed_py.cli.output import Format, note

if TYPE_CHECKING:
    from kubefed_py.controlplane.plane import ControlPlane

P = ParamSpec("P")
T = TypeVar("T")
_Command = Callable[..., None]


def output_flag(description: str) -> Any:
    """Return the declaration of `-o`, with a command's own help."""
    return typer.Option("--output", "-o", help=description)


KubeconfigPath = Annotated[
    Path | None, typer.Option("--kubeconfig", help="The kubeconfig to use, in place of KUBECONFIG.")
]
MemberContexts = Annotated[
    list[str] | None,
    typer.Option(
        "--member-context",
        metavar="MEMBER=CONTEXT",
        help="Your context for a member, if it is not named like the member. Repeatable.",
    ),
]


def checked_namespace(name: str | None) -> str | None:
    if name:
        from kubefed_py.api.model import check_namespace

        check_namespace(name, "--namespace")
    return name


Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", callback=checked_namespace, help="The namespace, if not the context's."
    ),
]
AllNamespaces = Annotated[
    bool,
    typer.Option("--all-namespaces", "-A", help="Every namespace, and cluster-scoped objects."),
]
LabelQuery = Annotated[str, typer.Option("--selector", "-l", help="Only those with these labels.")]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="When to give up.")]
Output = Annotated[Format | None, output_flag("Print data, not a table.")]
AllowedPlugins = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-exec-plugin",
        metavar="COMMAND",
        help="A command that a member's stored kubeconfig may run. Repeatable.",
    ),
]


@dataclass(frozen=True)
class HostOptions:
    """The flags that say which host a command works on, and how."""

    kubeconfig: KubeconfigPath = None
    context: Annotated[
        str | None,
        typer.Option(
            "--host-cluster-context",
            "--context",
            help="The host's context, if not the current one.",
        ),
    ] = None
    kubefed_namespace: Annotated[
        str, typer.Option("--kubefed-namespace", help="The control plane's namespace.")
    ] = SYSTEM_NAMESPACE
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be done; write nothing.")
    ] = False
    allowed_plugins: list[str] | None = None
    """Set by the commands that take `AllowedPlugins`."""

    @property
    def has_kubeconfig(self) -> bool:
        """Whether a kubeconfig was named or found. A pod's ServiceAccount does not count."""
        from kubefed_py.kube.kubeconfig import locations

        return bool(self.kubeconfig or self.context or any(each.exists() for each in locations()))

    @property
    def naming_flags(self) -> list[str]:
        """The flags that were given to name the host, for a command that we suggest."""
        given = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        return [f"{flag}={value}" for flag, value in given.items() if value]

    def run(
        self,
        operation: Callable[Concatenate["ControlPlane", P], Awaitable[T]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Connect to the host, and return `operation(plane, ...)`. Progress goes to stderr."""
        import asyncio

        from kubefed_py.admin.plane import connect
        from kubefed_py.telemetry import logs

        async def connected() -> T:
            async with connect(
                self.kubeconfig,
                self.context,
                self.kubefed_namespace,
                dry_run=self.dry_run,
                report=note,
                allowed_plugins=self.allowed_plugins or (),
            ) as plane:
                return await operation(plane, *args, **kwargs)

        logs.only_errors()
        return asyncio.run(connected())


class Commands(typer.Typer):
    """A group of commands, of which some work on a host."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=CommandGroup, **settings)

    def host_command(
        self, name: str | None = None, *, with_dry_run: bool = False, **settings: Any
    ) -> Callable[[_Command], _Command]:
        """Like `command`, for a function whose first parameter is `host: HostOptions`.

        Typer makes one flag of each parameter and has no groups of them, so it is shown a
        signature with the fields of `HostOptions`. They come before any keyword-only parameter.
        """
        names = ["kubeconfig", "context", "kubefed_namespace"]
        if with_dry_run:
            names.append("dry_run")
        fields = inspect.signature(HostOptions).parameters
        flags = [fields[each].replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in names]

        def register(command: _Command) -> _Command:
            @wraps(command)
            def with_flags(**arguments: Any) -> None:
                command(HostOptions(**{each: arguments.pop(each) for each in names}), **arguments)

            _host, *own = inspect.signature(command).parameters.values()
            parameters = sorted([*flags, *own], key=lambda each: each.kind)
            with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
            return self.command(name, **settings)(with_flags)

        return register


def timeout_seconds(timeout: str) -> float:
    """Return the seconds in the value of `--timeout`."""
    from kubefed_py.api.model import positive_duration, seconds

    try:
        return seconds(positive_duration(timeout))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None


def split(values: list[str] | None) -> list[str]:
    """Return the names in arguments that may each list several, as in `a,b`."""
    return [part.strip() for each in values or [] for part in each.split(",") if part.strip()]
