"""Credentials that expire: exec plugins, token files, auth providers and a pod's own account."""

import asyncio
import base64
import math
import os
import signal
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE

import orjson

from kubefed_py.kube.connection import Connection, Credential, CredentialsError, Issuer, bearer
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, dig

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RENEW_AFTER = 60
_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_UNATTENDED_TIMEOUT = 30
_RENEW_EARLY = 30
_SHORTEST_USE = 1


class Renewal:
    """Keeps an issuer's credential fresh. Requests that need a new one share one fetch."""

    def __init__(self, issuer: Issuer, first: Credential | None) -> None:
        self._issuer, self._credential = issuer, first
        self._fetch: asyncio.Task[Credential | CredentialsError] | None = None

    async def current(self) -> Credential:
        if self._credential and time.time() < self._credential.renew_at:
            return self._credential
        if self._fetch is None or self._fetch.done():
            self._fetch = asyncio.create_task(self._renew())
        # A slow issuer must outlive an impatient request, or it would never finish.
        result = await asyncio.shield(self._fetch)
        if isinstance(result, CredentialsError):
            raise result
        return result

    def refused(self, credential: Credential) -> None:
        """Forget a credential that got a 401, unless it has been replaced already."""
        if self._credential is credential:
            self._credential = None

    async def close(self) -> None:
        if self._fetch and self._fetch.cancel():
            await asyncio.wait([self._fetch])

    async def _renew(self) -> Credential | CredentialsError:
        try:
            self._credential = await self._issuer.issue()
        except CredentialsError as error:
            return error  # not raised, as everyone who asked may have left
        return self._credential


@dataclass(frozen=True)
class Plugin:
    """An exec credential plugin. No error quotes its output, which may hold a credential.

    The library's runner hides a plugin's prompts, and tells it no cluster.
    """

    command: str
    arguments: tuple[str, ...] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    api_version: str
    interactive_mode: str
    install_hint: str
    cluster: Json | None = field(repr=False)
    attended: bool
    """Whether a person is there to read its stderr and answer it."""

    @classmethod
    def parse(cls, spec: object, cluster: Json, *, attended: bool) -> "Plugin":
        """Read a kubeconfig user's `exec`. `cluster` is passed on under `provideClusterInfo`."""
        if not isinstance(spec, dict) or not spec.get("command"):
            raise CredentialsError("exec.command is missing")
        if spec.get("apiVersion") not in _PLUGIN_VERSIONS:
            raise CredentialsError(f"exec.apiVersion must be {' or '.join(_PLUGIN_VERSIONS)}")
        if not isinstance(arguments := spec.get("args") or [], list):
            raise CredentialsError("exec.args must be a list")
        try:
            env = {str(each["name"]): str(each["value"]) for each in spec.get("env") or []}
        except (KeyError, TypeError):
            raise CredentialsError("exec.env must be a list of name and value") from None
        return cls(
            str(spec["command"]),
            tuple(map(str, arguments)),
            env,
            spec["apiVersion"],
            str(spec.get("interactiveMode") or "IfAvailable"),
            str(spec.get("installHint") or "") if attended else "",
            cluster if spec.get("provideClusterInfo") is True else None,
            attended,
        )

    async def issue(self) -> Credential:
        try:
            async with asyncio.timeout(None if self.attended else _UNATTENDED_TIMEOUT):
                return self.read(await self._run(), time.time())
        except TimeoutError:
            raise self._error(f"did not finish within {_UNATTENDED_TIMEOUT}s") from None

    def read(self, output: bytes, now: float) -> Credential:
        """Return the credential in a plugin's output."""
        answer = decode(output)
        if (dig(answer, "kind"), dig(answer, "apiVersion")) != ("ExecCredential", self.api_version):
            raise self._error(f"printed no ExecCredential of {self.api_version}")
        token, certificate, key, expiry = (
            str(dig(answer, "status", name) or "")
            for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
        )
        if not token and not (certificate and key):
            raise self._error("gave no token, and no certificate with its key")
        renew_at = math.inf
        if expiry:
            try:
                left = datetime.fromisoformat(expiry).timestamp() - now
            except ValueError:
                raise self._error("gave an expirationTimestamp that is no time") from None
            renew_at = now + max(left - _RENEW_EARLY, left / 2, _SHORTEST_USE)
        header = bearer(token.strip()) if token else None
        return Credential(header, certificate.encode() or None, key.encode() or None, renew_at)

    async def _run(self) -> bytes:
        interactive = self.attended and self.interactive_mode != "Never" and os.isatty(0)
        if self.interactive_mode == "Always" and not interactive:
            raise self._error("needs a terminal, as its interactiveMode is Always")
        # In an empty folder, a relative path among its arguments names nothing.
        with nullcontext() if self.attended else tempfile.TemporaryDirectory() as folder:
            process = await self._start(folder, interactive=interactive)
            try:
                output, _ = await process.communicate()
            except asyncio.CancelledError:
                with suppress(ProcessLookupError):
                    (os.kill if self.attended else os.killpg)(process.pid, signal.SIGKILL)
                await process.wait()
                raise
        if process.returncode:
            cure = "" if self.attended else "; run it by hand to see why"
            raise self._error(f"exited with {process.returncode}{cure}")
        return output

    async def _start(self, folder: str | None, *, interactive: bool) -> asyncio.subprocess.Process:
        spec = {"interactive": interactive, **({"cluster": self.cluster} if self.cluster else {})}
        request = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        try:
            info = orjson.dumps(request).decode()
            return await asyncio.create_subprocess_exec(
                self.command,
                *self.arguments,
                env={**os.environ, **self.env, "KUBERNETES_EXEC_INFO": info},
                stdin=None if interactive else DEVNULL,
                stdout=PIPE,
                stderr=None if self.attended else DEVNULL,
                cwd=folder,
                start_new_session=not self.attended,
            )
        except OSError as error:
            raise self._error(f"cannot run: {error.strerror}. {self.install_hint}") from None
        except (TypeError, ValueError):
            raise self._error("has an argument, variable or extension that is no text") from None

    def _error(self, problem: str) -> CredentialsError:
        return CredentialsError(f"the plugin {self.command} {problem}".strip())


@dataclass(frozen=True)
class IdToken:
    """The id-token of the `oidc` auth provider, for as long as it is valid.

    It is never refreshed. Issuers rotate the refresh token, so that would log kubectl out unless
    we rewrote the user's kubeconfig.
    """

    token: str = field(repr=False)

    async def issue(self) -> Credential:
        if not self.token or (expiry := _expiry(self.token)) <= time.time():
            raise CredentialsError(
                "the id-token of auth-provider oidc is missing or has expired; run any kubectl "
                "command in this context to refresh it and start again, or switch the user to an "
                "exec plugin such as kubelogin"
            )
        return Credential(bearer(self.token), renew_at=expiry)


def _expiry(jwt: str) -> float:
    """Return when a token expires. One that does not say is left for the server to judge."""
    try:
        _, claims, _ = jwt.split(".")
        expiry = dig(decode(base64.urlsafe_b64decode(f"{claims}==")), "exp")
    except ValueError:
        return math.inf
    return expiry if isinstance(expiry, int | float) else math.inf


@dataclass(frozen=True)
class LoadedUser:
    """A kubeconfig user whom the library's loader handles: a token file, a password or `gcp`.

    The loader reads a file only once, so each credential takes a new one.
    """

    user: Json = field(repr=False)

    async def issue(self) -> Credential:
        # Offline commands read kubeconfigs, and the library takes half a second to import.
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        # A plain http cluster, so that the library writes no key of the user's to disk.
        config = {
            "clusters": [{"name": "it", "cluster": {"server": "http://unused"}}],
            "users": [{"name": "it", "user": self.user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        loaded = Configuration()
        source = self.user.get("tokenFile", "its user")
        try:
            await KubeConfigLoader(config, "it").load_and_set(loaded)
        except OSError as error:
            raise CredentialsError(f"{error.filename or source}: {error.strerror}") from None
        except Exception as error:  # the library lets through whatever providers raise
            raise CredentialsError(f"{source}: {str(error) or type(error).__name__}") from None
        scheme, _, token = str(loaded.api_key.get("BearerToken", "")).partition(" ")
        if not (token := token.strip()):
            raise CredentialsError(f"{source} gives no token")
        header = bearer(token) if scheme == "Bearer" else f"{scheme} {token}"
        return Credential(header, renew_at=time.time() + _RENEW_AFTER)


def in_cluster(account: Path = POD_ACCOUNT) -> Connection:
    """Return the connection of a pod to its own cluster, as its ServiceAccount."""
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException, load_incluster_config

    token, ca = account / "token", account / "ca.crt"
    loaded = Configuration()
    try:
        load_incluster_config(loaded, token_filename=str(token), cert_filename=str(ca))
        trusted = ca.read_bytes()
    except (ConfigException, OSError) as error:
        raise CredentialsError(
            f"cannot use the pod's ServiceAccount in {account}: {str(error).rstrip('.')}; "
            "mount its token, or pass --kubeconfig"
        ) from None
    # The library's own refresh cannot be told to read the token again after a 401.
    return Connection(str(loaded.host), ca=trusted, issuer=LoadedUser({"tokenFile": str(token)}))
