"""Reads the `sh` blocks of a guide, and types them into one shell.

A `text` block right after one is what it must print, where `...` stands for anything. A line that
ends in `# exits with N` must do so. A block is skipped if `<!-- not run: WHY -->` comes before it.
"""

import asyncio
import os
import re
import shlex
import signal
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from e2e.harness.waiting import eventually

_BLOCK = re.compile(
    r"^(?P<skipped><!-- not run: [^\n]+ -->\n+)?```sh\n(?P<commands>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
_FAILING = re.compile(r"^(.*?) +# exits with (\d+)$", re.MULTILINE)
_READING = re.compile(r"kube(fed)?ctl (--context \S+ )?(get|status|clusters|\w+ (list|history))\b")


class Step(NamedTuple):
    commands: str
    output: str

    @property
    def only_reads(self):
        return all(map(_READING.match, self.commands.splitlines()))

    def check(self, printed):
        """Each line of the output must have been printed, in order. Spacing does not count."""
        lines = (" ".join(line.split()) for line in printed.splitlines())
        for shown in filter(str.strip, self.output.splitlines()):
            pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
            found = any(re.fullmatch(pattern, line) for line in lines)
            assert found, f"{self.commands}did not print {shown!r}, but:\n{printed}"


def steps(guide):
    text = guide.read_text()
    blocks = list(_BLOCK.finditer(text))
    assert len(blocks) == text.count("```sh") > 0, "an indented block would not be run"
    return [Step(each["commands"], each["output"] or "") for each in blocks if not each["skipped"]]


class Shell:
    def __init__(self, process, folder):
        self._process, self._script, self._output = process, folder / "step", folder / "output"

    async def follow(self, step):
        """A step that only reads is repeated until it matches, as no reader types this fast."""

        async def attempt():
            step.check(await self.run(step.commands))

        await (eventually(attempt, 60) if step.only_reads else attempt())

    async def run(self, commands):
        """Return what the commands print on stdout and stderr. Each must succeed."""
        self._script.write_text(_FAILING.sub(r"code=0; \1 || code=$?; test $code = \2", commands))
        script, output = (shlex.quote(str(each)) for each in (self._script, self._output))
        self._process.stdin.write(f"source {script} </dev/null >{output} 2>&1; echo\n".encode())
        finished = await self._process.stdout.readline()
        printed = self._output.read_text()
        print(f"$ {commands}{printed}")
        if not finished:
            raise RuntimeError(f"{commands}failed:\n{printed}")
        assert "Traceback" not in printed
        return printed


@asynccontextmanager
async def shell(folder, env):
    """A bash in `folder`. What it leaves running in the background ends with it."""
    process = await asyncio.create_subprocess_exec(
        *("bash", "-e", "-o", "pipefail"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=folder,
        env={**os.environ, **env},
        start_new_session=True,
    )
    try:
        yield Shell(process, folder)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
