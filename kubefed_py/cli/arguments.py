"""Go's flag syntax, which scripts written for KubeFed use, respelled for Typer."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

_LOG_SWITCHES = {
    *("--logtostderr", "--alsologtostderr", "--add_dir_header", "--one_output"),
    *("--skip_headers", "--skip_log_headers"),
}
_LOG_OPTIONS = {
    *("-v", "--v", "--vmodule", "--stderrthreshold", "--log_dir", "--log_file"),
    *("--log_backtrace_at", "--log_file_max_size", "--log-flush-frequency"),
}
_TRUE = ("true", "t", "1", "client", "server")
_FALSE = ("false", "f", "0", "none")


def respell(arguments: Sequence[str], root: Any) -> list[str]:
    """Return the arguments as Typer takes them.

    Go allows flags before the command, `--switch=false` and `-o=json`. klog's flags are dropped.
    """
    switches = {name for option in _options(root) if option.is_flag for name in _names(option)}
    command = root
    path, rest = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            rest += [argument, *remaining]
        elif argument.startswith("-") and argument != "-":
            rest.append(argument)
            takes_value = argument not in (*switches, *_LOG_SWITCHES, "-h", "--help")
            if takes_value and re.fullmatch(r"--[^=]+|-.", argument):
                rest += islice(remaining, 1)
        elif argument in getattr(command, "commands", {}):
            command = command.commands[argument]
            path.append(argument)
        else:
            rest.append(argument)
    flags = list(_respell_flags(rest, command))
    if hasattr(command, "commands") and not flags:
        flags = ["--help"]  # a group on its own is a question, not a mistake
    return [*path, *flags]


def _respell_flags(arguments: list[str], command: Any) -> Iterator[str]:
    """Yield one command's arguments, with `=` resolved and without klog's flags."""
    options = {name: option for option in command.params for name in _names(option)}
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        option = options.get(name) if name.startswith("-") else None
        if argument == "--":
            yield from (argument, *remaining)
        elif option is None and (
            name in _LOG_SWITCHES | _LOG_OPTIONS or re.fullmatch(r"-v\d+", name)
        ):
            if name in _LOG_OPTIONS and not equals:
                next(remaining, None)
        elif option is None:
            yield argument
        elif not option.is_flag:
            yield name
            yield from [value] if equals else islice(remaining, 1)
        elif value.lower() in _FALSE:
            yield from option.secondary_opts[:1]
        else:
            yield name if value.lower() in _TRUE else argument


def _options(command: Any) -> Iterator[Any]:
    """Yield the options of a command, and of all its subcommands."""
    yield from (each for each in command.params if hasattr(each, "is_flag"))
    for child in getattr(command, "commands", {}).values():
        yield from _options(child)


def _names(option: Any) -> list[str]:
    return [*option.opts, *option.secondary_opts]
