"""Running programs as a user would."""

import asyncio
import atexit
import functools
import gc
import importlib
import itertools
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import typer
from pydantic import BaseModel

from e2e.harness import features, handshakes
from kubefed_py.admin.crds import default_crds, feature_crds

# Forks share their server's hash seed. Servers take turns, so that a restart still changes the
# order of every set, as a real one does.
_TURNS = itertools.cycle(range(2))


class _ForkServer(NamedTuple):
    requests: socket.socket
    arguments: list[str]


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Fork:
    """A forked program, with the methods of `asyncio.subprocess.Process` that tests use."""

    def __init__(self, pid, arguments, reader, writer):
        self.pid = pid
        self.arguments = arguments
        """What the process shows as its command line, which is its server's."""
        self._writer = writer
        self._ending = asyncio.create_task(reader.read())

    def send_signal(self, number):
        if self._ending.done():
            raise ProcessLookupError(self.pid)
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        """Return the exit code, or None if the program died without one."""
        code = await asyncio.shield(self._ending)
        self.close()
        return int(code) if code else None

    def close(self):
        """Stop listening for the exit code. The program goes on."""
        self._writer.close()


async def run(*command, stdin=b"", env=None, check=True):
    process = await asyncio.create_subprocess_exec(
        *map(str, command),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, **(env or {})},
    )
    out, err = await process.communicate(_encoded(stdin))
    return _checked(Result(process.returncode, out.decode(), err.decode()), check)


async def kubefedctl(*arguments, stdin=b"", env=None, check=True):
    """Like `run`, but forked from a process that has already paid for the imports."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
        files[0].write(_encoded(stdin))
        files[0].seek(0)
        with closing(await _fork(_fork_server(0), "main", arguments, files, env)) as fork:
            code = await fork.wait()
        for file in files:
            file.seek(0)
        out, err = (file.read().decode() for file in files[1:])
    assert code is not None, f"kubefedctl died without an exit code: {err}"
    return _checked(Result(code, out, err), check)


async def fork_controller(command, log, env=None):
    """Start the controller of a command line. It appends to `log`."""
    _python, _option, _module, *flags = command
    server = _fork_server(next(_TURNS))
    log.parent.mkdir(exist_ok=True)
    with Path(os.devnull).open("rb") as nothing, log.open("ab") as output:  # noqa: ASYNC230
        return await _fork(server, "controller", flags, [nothing, output, output], env)


async def _fork(server, module, arguments, streams, env):
    """Start a module of `kubefed_py.cli`."""
    request = {
        "module": f"kubefed_py.cli.{module}",
        "arguments": list(map(str, arguments)),
        "env": {**os.environ, **(env or {})},
        "cwd": str(Path.cwd()),
    }
    ours, theirs = socket.socketpair()
    with theirs:
        socket.send_fds(server.requests, [b"!"], [each.fileno() for each in (*streams, theirs)])
    reader, writer = await asyncio.open_connection(sock=ours)
    writer.write(f"{json.dumps(request)}\n".encode())
    return Fork(int(await reader.readline()), server.arguments, reader, writer)


def _encoded(stdin):
    return stdin.encode() if isinstance(stdin, str) else stdin


def _checked(result, check):
    assert "Traceback" not in result.err, result.err
    assert result.code == 0 or not check, result.err
    return result


@functools.cache
def _fork_server(number):
    """A server that runs until its socket is closed."""
    arguments = ["-m", __name__, f"{os.getpid()}-{number}"]  # so that no other's look the same
    ours, theirs = socket.socketpair()
    with theirs:
        root = Path(__file__).parents[2]
        # Linux shares out the CPU by session. In ours, a busy controller could starve our proxies.
        server = subprocess.Popen(
            [sys.executable, *arguments], stdin=theirs, cwd=root, start_new_session=True
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return _ForkServer(ours, arguments)


def _serve():
    """Fork for each message on stdin, which carries three standard streams and a socket."""
    gc.disable()
    package = importlib.import_module("kubefed_py")
    for module in pkgutil.walk_packages(package.__path__, "kubefed_py."):
        importlib.import_module(module.name)
    # What the programs put off until they need it.
    importlib.import_module("kubernetes_asyncio.client")
    _build_models(BaseModel)
    default_crds()
    feature_crds()
    typer.main.get_command = functools.cache(typer.main.get_command)
    typer.main.get_command(importlib.import_module("kubefed_py.cli.main").app)
    gc.freeze()  # or each child's collector would copy every page
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for the children
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if os.fork() == 0:
                try:
                    requests.close()
                    _run_forked(*descriptors)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            for descriptor in descriptors:
                os.close(descriptor)


def _build_models(base):
    for model in base.__subclasses__():
        model.model_rebuild()
        _build_models(model)


def _run_forked(stdin, stdout, stderr, caller):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, number)
    with socket.socket(fileno=caller) as connection:
        request = json.loads(connection.makefile().readline())
        connection.sendall(f"{os.getpid()}\n".encode())
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["env"])
        sys.argv = [request["module"], *request["arguments"]]
        features.leave_out()
        try:
            sys.modules[request["module"]].main()
        except SystemExit as ended:
            code = ended.code
        gc.collect()  # what was left unclosed complains now, as it would at exit
        sys.stdout.flush()
        sys.stderr.flush()
        with suppress(BrokenPipeError):  # nobody waits for a controller's
            connection.sendall(str(code).encode())


if __name__ == "__main__":
    with handshakes.by_p256():
        _serve()
