"""Running other programs on behalf of tenants: limited, and never left behind."""

import asyncio
import os
import signal
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kubefed_py.delivery.source.archive import LARGEST_SOURCE

MOST_MEMORY = 512 * 2**20
# Output goes to files, so that the limit on a file's size bounds it too.
_LIMITED = (
    f"ulimit -f {LARGEST_SOURCE // 512}; ulimit -d {MOST_MEMORY // 1024}; ulimit -c 0; "
    'exec nice "$@" >stdout 2>stderr'
)
_LONGEST_STDERR = 4096


class CompletedProgram(NamedTuple):
    """How a program ended, and what it printed."""

    code: int
    output: Path
    """It lasts until the next program runs in the same folder."""
    stderr: str


async def run(
    folder: Path, *command: str, env: Mapping[str, str], stdin: bytes = b""
) -> CompletedProgram:
    """Run a program in `folder`, within limits. Cancelling kills it and its children."""
    # Not a pipe, which a program that ends at once would break.
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _LIMITED, "sh", *command),
            cwd=folder,
            env={"PATH": os.environ.get("PATH", os.defpath), "HOME": str(folder), **env},
            stdin=given,
            start_new_session=True,
        )
    try:
        code = await process.wait()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    with (folder / "stderr").open("rb") as errors:
        stderr = errors.read(_LONGEST_STDERR).decode(errors="replace")
    return CompletedProgram(code, folder / "stdout", stderr)


async def run_module(folder: Path, module: str, *, stdin: bytes) -> CompletedProgram:
    """Run one of our own modules as a program, within the same limits."""
    modules = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
    env = {"PYTHONPATH": modules, "TMPDIR": str(folder), "PYTHONUTF8": "1"}
    return await run(folder, sys.executable, "-P", "-m", module, env=env, stdin=stdin)
