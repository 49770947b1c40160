"""Running programs as a user would."""

import asyncio
import atexit
import functools
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple


class Result(NamedTuple):
    code: int
    out: str
    err: str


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
    request = {
        "arguments": list(map(str, arguments)),
        "env": {**os.environ, **(env or {})},
        "cwd": str(Path.cwd()),
    }
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
        files[0].write(_encoded(stdin))
        files[0].seek(0)
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_fork_server(), [b"!"], [each.fileno() for each in (*files, theirs)])
        reader, writer = await asyncio.open_connection(sock=ours)
        stack.callback(writer.close)
        writer.write(f"{json.dumps(request)}\n".encode())
        code = await reader.read()
        for file in files:
            file.seek(0)
        out, err = (file.read().decode() for file in files[1:])
    assert code, f"kubefedctl died without an exit code: {err}"
    return _checked(Result(int(code), out, err), check)


def _encoded(stdin):
    return stdin.encode() if isinstance(stdin, str) else stdin


def _checked(result, check):
    assert "Traceback" not in result.err, result.err
    assert result.code == 0 or not check, result.err
    return result


@functools.cache
def _fork_server():
    """The socket of a server that runs until that socket is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        root = Path(__file__).parents[2]
        server = subprocess.Popen([sys.executable, "-m", __name__], stdin=theirs, cwd=root)
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Fork for each message on stdin, which carries three standard streams and a socket."""
    package = importlib.import_module("kubefed_py")
    for module in pkgutil.walk_packages(package.__path__, "kubefed_py."):
        importlib.import_module(module.name)
    gc.freeze()  # or each child's collector would copy every page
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


def _run_forked(stdin, stdout, stderr, caller):
    from kubefed_py.cli.main import main

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, number)
    with socket.socket(fileno=caller) as connection:
        request = json.loads(connection.makefile().readline())
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["env"])
        sys.argv = ["kubefedctl", *request["arguments"]]
        try:
            main()
        except SystemExit as ended:
            code = ended.code
        gc.collect()  # what was left unclosed complains now, as it would at exit
        sys.stdout.flush()
        sys.stderr.flush()
        connection.sendall(str(code).encode())


if __name__ == "__main__":
    _serve()
