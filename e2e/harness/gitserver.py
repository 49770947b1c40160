"""Real Git repositories, served on loopback by git's own programs."""

import asyncio
import os
import ssl
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

import asyncssh
from aiohttp import web

from e2e.harness.commands import run
from kubefed_py.manifests.writer import to_yaml_stream
from kubefed_py.sandbox import pki

_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def write(folder, files):
    """A value is text, an object, a list of objects, a Path to link to, or None to delete."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        elif isinstance(content, Path):
            path.symlink_to(content)
        elif isinstance(content, str):
            path.write_text(content)
        else:
            path.write_text(to_yaml_stream(content if isinstance(content, list) else [content]))


@dataclass
class Repository:
    folder: Path
    url: str

    async def git(self, *arguments):
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        return (await run("git", "-C", self.folder, *author, *arguments, env=_ISOLATED)).out.strip()

    async def commit(self, files):
        """Return the revision, as status spells it for master."""
        write(self.folder, files)
        await self.git("add", "--all")
        await self.git("commit", "--quiet", "--allow-empty", "--message=Change")
        return f"master@sha1:{await self.git('rev-parse', 'HEAD')}"


@dataclass
class GitServer:
    root: Path
    url: str = ""
    ca: str | None = None
    authorization: str | None = None
    """If set, every request must have this header."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Served as they are, by path."""

    async def repository(self, files, name=None):
        name = name or f"repository-{len(list(self.root.iterdir()))}"
        (self.root / name).mkdir()
        repository = Repository(self.root / name, f"{self.url}/{name}")
        await repository.git("init", "--quiet", "--initial-branch=master")
        await repository.commit(files)
        return repository

    async def answer(self, request):
        given = request.headers.get("Authorization")
        if self.authorization and given != self.authorization:
            challenge = {"WWW-Authenticate": 'Basic realm="git"'}
            return web.Response(status=401, text=f"refused {given}", headers=challenge)
        if request.path in self.files:
            return web.Response(body=self.files[request.path])
        cgi = {
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
        }
        process = await asyncio.create_subprocess_exec(
            "git", "http-backend", stdin=PIPE, stdout=PIPE, env=os.environ | _ISOLATED | cgi
        )
        output, _ = await process.communicate(await request.read())
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return web.Response(
            status=int(headers.pop("Status", "200")[:3]), headers=headers, body=body
        )


@asynccontextmanager
async def over_http(root, tls=False, client_ca=None):
    root.mkdir(exist_ok=True)
    server, context = GitServer(root), None
    if tls:
        authority, context = pki.Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (root / "server.pem").write_bytes(b"".join(authority.issue("git")))
        context.load_cert_chain(root / "server.pem")
        if client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=client_ca)
        server.ca = authority.certificate.decode()
    runner = web.ServerRunner(web.Server(server.answer), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        server.url = f"http{'s' * tls}://127.0.0.1:{runner.addresses[0][1]}"
        yield server
    finally:
        await runner.cleanup()


async def _feed(reader, writer):
    with closing(writer), suppress(asyncssh.Error):
        while chunk := await reader.read(2**16):
            writer.write(chunk)


@asynccontextmanager
async def over_ssh(repository):
    """Yield the repository's URL, and the Secret's data that opens it."""
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))

    async def serve(session):
        if session.get_extra_info("username") != "git":
            session.exit(1)
            return
        process = await asyncio.create_subprocess_exec(
            "git", "upload-pack", repository.folder, stdin=PIPE, stdout=PIPE
        )
        # Not `session.redirect`, which leaves a coroutine that is never awaited.
        feeding = asyncio.create_task(_feed(session.stdin, process.stdin))
        while chunk := await process.stdout.read(2**16):
            session.stdout.write(chunk)
        feeding.cancel()
        session.exit(await process.wait())

    async with asyncssh.listen(
        "127.0.0.1",
        0,
        server_host_keys=[host_key],
        authorized_client_keys=asyncssh.import_authorized_keys(
            user_key.export_public_key().decode()
        ),
        process_factory=serve,
        encoding=None,
    ) as server:
        port = server.get_port()
        yield (
            f"ssh://git@127.0.0.1:{port}/{repository.folder.name}",
            {
                "identity": user_key.export_private_key().decode(),
                "known_hosts": f"[127.0.0.1]:{port} {host_key.export_public_key().decode()}",
            },
        )
