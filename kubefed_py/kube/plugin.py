"""Exec credential plugins. The library's runner hides their prompts and tells them no cluster."""

import asyncio
import math
import os
import signal
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime
from subprocess import DEVNULL, PIPE

import orjson

from kubefed_py.kube.connection import Credential, CredentialsError, bearer
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, dig

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_UNATTENDED_TIMEOUT = 30
_RENEW_EARLY = 30
_SHORTEST_USE = 1


@dataclass(frozen=True)
class Plugin:
    """An exec credential plugin. No error quotes its output, which may hold a credential."""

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
        if spec.get("apiVersion") not in _VERSIONS:
            raise CredentialsError(f"exec.apiVersion must be {' or '.join(_VERSIONS)}")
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
