"""Credentials that must be fetched again: token files, auth providers and a pod's own account."""

import asyncio
import base64
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from kubefed_py.kube.connection import Connection, Credential, CredentialsError, Issuer, bearer
from kubefed_py.kube.wire import decode
from kubefed_py.objects import Json, dig

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RENEW_AFTER = 60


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
class TokenFile:
    path: Path

    async def issue(self) -> Credential:
        try:
            token = self.path.read_text(errors="replace").strip()
        except OSError as error:
            raise CredentialsError(f"{self.path}: {error.strerror}") from None
        if not token:
            raise CredentialsError(f"{self.path} holds no token")
        return Credential(bearer(token), renew_at=time.time() + _RENEW_AFTER)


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
    """When a token expires. One that does not say is left for the server to judge."""
    try:
        _, claims, _ = jwt.split(".")
        expiry = dig(decode(base64.urlsafe_b64decode(f"{claims}==")), "exp")
    except ValueError:
        return math.inf
    return expiry if isinstance(expiry, int | float) else math.inf


@dataclass(frozen=True)
class LegacyUser:
    """A kubeconfig user with a password, or an auth provider other than `oidc`."""

    user: Json = field(repr=False)

    async def issue(self) -> Credential:
        # This library takes 40 MB and half a second to import.
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        # A plain http cluster, so that the library writes no key of the user's to disk.
        config = {
            "clusters": [{"name": "it", "cluster": {"server": "http://unused"}}],
            "users": [{"name": "it", "user": self.user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        loaded = Configuration()
        try:
            await KubeConfigLoader(config, "it").load_and_set(loaded)
        except Exception as error:  # the library lets through whatever providers raise
            raise CredentialsError(str(error) or type(error).__name__) from None
        if not (header := str(loaded.api_key.get("BearerToken", "")).strip()):
            raise CredentialsError("its user gives no token")
        return Credential(header, renew_at=time.time() + _RENEW_AFTER)


def in_cluster(account: Path = POD_ACCOUNT) -> Connection:
    """The library's loader cannot be told to read the token again after a 401."""
    host = os.environ.get("KUBERNETES_SERVICE_HOST", "")
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    try:
        ca = (account / "ca.crt").read_bytes()
    except OSError as error:
        raise CredentialsError(
            f"cannot use the pod's ServiceAccount: {error.filename}: {error.strerror}; "
            "mount its token, or pass --kubeconfig"
        ) from None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Connection(server, ca=ca, issuer=TokenFile(account / "token"))
