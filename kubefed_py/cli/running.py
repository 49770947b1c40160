"""Running a command: its exit code, and errors without tracebacks."""

import io
import os
import sys
import traceback
from typing import Any, NoReturn

import typer

from kubefed_py.cli.arguments import respell
from kubefed_py.cli.output import note
from kubefed_py.errors import KubeFedError

USAGE = 1
FAILURE = 255
_INTERRUPTED = 130

STYLE: dict[str, Any] = {
    # Boxed help cuts long flags short on a narrow terminal.
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}


def run(app: typer.Typer, name: str, failure: int = FAILURE) -> NoReturn:
    """Run a program on `sys.argv`, and exit. An error is printed, and exits with `failure`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, in an ASCII locale
    command = typer.main.get_command(app)
    arguments = respell(sys.argv[1:], command)
    # To `diff`, 1 means that there are differences.
    usage = failure if arguments[:1] == ["diff"] else USAGE
    try:
        code = command.main(arguments, name, standalone_mode=False)
        sys.stdout.flush()
        sys.exit(code or 0)
    except typer.TyperException as error:
        message = error.format_message().replace("Value error, ", "")
        note(f"error: {message}\nSee `{name} --help`.")
        # As in KubeFed, only an unknown command or flag is a usage error.
        sys.exit(failure if isinstance(error, typer.BadParameter) else usage)
    except KubeFedError as error:
        note(f"error: {error}")
    except ModuleNotFoundError as error:
        note(
            f"error: this command needs the Python module {error.name}, which is not installed. "
            "The image leaves out what only `sandbox` needs; install kubefed-py with pip to have it"
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        note(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(_INTERRUPTED)
    except Exception:  # Python would exit with 1
        note(traceback.format_exc().rstrip())
    sys.exit(failure)
