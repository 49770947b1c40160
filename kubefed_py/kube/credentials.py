"""Credentials that must be fetched again: token files, auth providers and a pod's own account."""

import asyncio
import base64
import math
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
