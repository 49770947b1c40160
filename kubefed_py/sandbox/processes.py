"""The sandbox's processes. They outlive the command that starts them."""

import asyncio
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from signal import Signals

import psutil

from kubefed_py.sandbox.state import Process, SandboxState

_LAST_LINES = 8


class Processes:
    """Starts and stops a sandbox's programs, and remembers them in its state file."""

    def __init__(self, folder: Path, state: SandboxState) -> None:
        self._folder, self._state = folder, state
        self._children: list[subprocess.Popen[bytes]] = []

    def log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.log"

    def last_words(self, name: str) -> str:
        return "\n".join(self.log(name).read_text(errors="replace").splitlines()[-_LAST_LINES:])

    def start(self, name: str, command: list[str]) -> None:
        self.log(name).parent.mkdir(exist_ok=True)
        with self.log(name).open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._folder,
                env={**os.environ, "ETCD_UNSUPPORTED_ARCH": "arm64"} if name == "etcd" else None,
                start_new_session=True,
            )
        self._children.append(child)
        self.record(name, child.pid, command[1:])

    def record(self, name: str, pid: int, arguments: list[str]) -> None:
        """Remember a process, so that any later command can find it and stop it."""
        self._state.processes[name] = Process(pid=pid, arguments=arguments)
        self._state.save(self._folder)

    def find(self, name: str) -> psutil.Process | None:
        """Return the process, if it still runs, and never another that has taken its id."""
        self._children = [child for child in self._children if child.poll() is None]
        if known := self._state.processes.get(name):
            with suppress(psutil.Error):
                process = psutil.Process(known.pid)
                # A child that has only just begun shows no arguments yet.
                is_child = any(child.pid == known.pid for child in self._children)
                if is_child or process.cmdline()[-len(known.arguments) :] == known.arguments:
                    return process
        return None

    async def stop(self, *names: str, number: Signals = Signals.SIGKILL) -> None:
        """Signal the processes and wait for their end. Their data is throwaway, hence SIGKILL."""
        running = [process for name in names if (process := self.find(name))]
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        while any(map(_lives, running)):  # noqa: ASYNC110 - they need not be our children
            await asyncio.sleep(0.02)
        self._children = [child for child in self._children if child.poll() is None]


def _lives(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie as soon as its first thread ends; the rest hold its ports.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.NoSuchProcess:
        return False
