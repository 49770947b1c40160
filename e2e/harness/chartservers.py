"""Charts served on loopback: a Helm repository, and the real OCI registry."""

import asyncio
import base64
import hashlib
import io
import json
import re
import shutil
import ssl
import tarfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from e2e.harness.helm import run_helm
from e2e.harness.waiting import eventually
from kubefed_py.manifests.writer import to_yaml
from kubefed_py.sandbox import pki

LOGIN = {"username": "robot", "password": "open-sesame"}
BASIC = "Basic " + base64.b64encode(b"robot:open-sesame").decode()
_HTPASSWD = "robot:$2b$04$JJEWaz/HUoatqOZLl.xV..qdnYtsHxGdOBKSmSG3aU9vPwNOx7Hoe"


def package(name, version, files=None):
    """Return a chart's archive. `files` has text or bytes by path."""
    metadata = to_yaml({"apiVersion": "v2", "name": name, "version": version})
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
        for path, content in {"Chart.yaml": metadata, **(files or {})}.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


@dataclass
class ChartServer:
    url: str = ""
    ca: str | None = None
    authorization: str | None = None
    """If set, every request must have this header."""
    files: dict = field(default_factory=dict)
    """By path: bytes, or a function from a request to its response."""
    entries: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)

    def publish(self, name, version, files=None, **entry):
        """Add a version to the index, and return its archive. `entry` replaces its fields."""
        path = f"{name}-{version}.tgz"
        archive = self.files[f"/{path}"] = package(name, version, files)
        digest = hashlib.sha256(archive).hexdigest()
        entry = {"name": name, "version": version, "urls": [path], "digest": digest, **entry}
        others = [each for each in self.entries.get(name, []) if each["version"] != version]
        self.entries[name] = [entry, *others]
        self.files["/index.yaml"] = to_yaml({"apiVersion": "v1", "entries": self.entries}).encode()
        return archive

    async def answer(self, request):
        self.requests.append(request)
        given = request.headers.get("Authorization")
        if self.authorization and given != self.authorization:
            return web.Response(status=401, text=f"refused {given}")
        if (content := self.files.get(request.path)) is None:
            return web.Response(status=404)
        if callable(content):
            return content(request)
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=content, headers=headers)


@asynccontextmanager
async def chart_server(tls_folder=None, client_ca=None):
    """Yield a Helm repository. With a folder for its key, it speaks HTTPS."""
    server, context = ChartServer(), None
    if tls_folder:
        authority, context = pki.Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (tls_folder / "server.pem").write_bytes(b"".join(authority.issue("charts")))
        context.load_cert_chain(tls_folder / "server.pem")
        if client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=client_ca)
        server.ca = authority.certificate.decode()
    runner = web.ServerRunner(web.Server(server.answer), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        server.url = f"{'https' if context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        yield server
    finally:
        await runner.cleanup()


@dataclass
class Registry:
    """It speaks plain HTTP, so a release needs `insecure`."""

    folder: object
    host: str

    @property
    def url(self):
        return f"oci://{self.host}/charts"

    async def publish(self, name, version, files=None):
        """Push a version with the real Helm, and return its archive."""
        (file := self.folder / "chart.tgz").write_bytes(archive := package(name, version, files))
        login = [f"--{key}={value}" for key, value in LOGIN.items()]
        env = {"HOME": str(self.folder)}
        await run_helm("push", file, self.url, "--plain-http", *login, env=env)
        return archive


@asynccontextmanager
async def oci_registry(folder, auth=None):
    """Yield a registry, or skip the test. With `auth`, "basic" or "token", it wants LOGIN.

    With "token", anyone may pull the chart named `public`.
    """
    if not (program := shutil.which("docker-registry")):
        pytest.skip("needs docker-registry on PATH; .ci/run unpacks Debian's")
    folder.mkdir(exist_ok=True)
    config = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": "127.0.0.1:0"},
    }
    async with chart_server() as tokens:
        if auth == "basic":
            (folder / "htpasswd").write_text(_HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        elif auth == "token":
            config["auth"] = {"token": _serve_tokens(tokens, folder / "tokens.pem")}
        (folder / "config.yaml").write_text(to_yaml(config))
        with (log := folder / "log").open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                program, "serve", folder / "config.yaml", stdout=output, stderr=output, env={}
            )

        async def address():
            found = re.search(r"listening on (127\.0\.0\.1:[0-9]+)", log.read_text())
            assert found, log.read_text()
            return found[1]

        try:
            yield Registry(folder, await eventually(address))
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()


def _serve_tokens(server, bundle):
    """Make `server` a token service, and return the registry's settings for it."""
    authority = pki.Authority()
    bundle.write_bytes(authority.certificate)
    certificate, key = authority.issue("tokens")
    der = x509.load_pem_x509_certificate(certificate).public_bytes(serialization.Encoding.DER)
    header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(der).decode()]}

    def answer(request):
        given = request.headers.get("Authorization")
        if given not in (None, BASIC):
            return web.Response(status=401)
        scopes = [each.split(":") for each in request.query.getall("scope", [])]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if given else ["pull"]}
            for kind, name, actions in scopes
            if given or name == "charts/public"
        ]
        audience, expiry = request.query["service"], int(time.time()) + 3600
        claims = {"iss": "test", "aud": audience, "exp": expiry, "access": access}
        return web.json_response({"token": _signed(header, claims, key)})

    server.files["/token"] = answer
    names = {"service": "registry", "issuer": "test"}
    return {"realm": f"{server.url}/token", "rootcertbundle": str(bundle), **names}


def _signed(header, claims, key):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    text = b".".join(encoded(json.dumps(each).encode()) for each in (header, claims))
    signature = serialization.load_pem_private_key(key, None).sign(text, ec.ECDSA(hashes.SHA256()))
    numbers = b"".join(each.to_bytes(32) for each in utils.decode_dss_signature(signature))
    return (text + b"." + encoded(numbers)).decode()
