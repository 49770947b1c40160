"""Where a server is, how to trust it, and who we are to it."""

import math
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kubefed_py.errors import KubeFedError

# OpenSSL's X509_V_FLAG_NO_CHECK_TIME, for which `ssl` has no name.
_NO_CHECK_TIME = 0x200000


class CredentialsError(KubeFedError):
    """A kubeconfig, a Secret, a certificate or a proxy variable cannot be used."""


@dataclass(frozen=True, repr=False)
class Credential:
    """An Authorization header, a client certificate, or both, and when to fetch the next."""

    authorization: str | None
    certificate: bytes | None = None
    key: bytes | None = None
    renew_at: float = field(default=math.inf, compare=False)


class Issuer(Protocol):
    """Gives credentials that expire. It keeps no state, so any thread may use it."""

    async def issue(self) -> Credential: ...


def bearer(token: str) -> str:
    """Return the Authorization header for a token."""
    if not (token.isascii() and token.isprintable()):
        raise CredentialsError("the token holds characters that no token has; store it again")
    return f"Bearer {token}"


@dataclass(frozen=True)
class Connection:
    """An API server's address, how to verify it, and our credentials for it.

    Everything is held by value, so that equal connections need no new client.
    """

    server: str
    ca: bytes | None = field(default=None, repr=False)
    verify: bool = True
    verify_name: bool = True
    verify_dates: bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    issuer: Issuer | None = None
    issued: Credential | None = field(default=None, compare=False)
    """What the issuer has already given, so that nobody is asked to log in twice."""

    def __post_init__(self) -> None:
        bearer(self.token or "")

    def tls(self) -> ssl.SSLContext:
        """Return a new TLS context. The library's own cannot skip single checks."""
        # Not create_default_context: since Python 3.13 it refuses the CAs of many real clusters.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.verify and self.verify_name
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if not self.verify_dates:
            context.verify_flags |= _NO_CHECK_TIME
        if not self.verify:
            context.verify_mode = ssl.CERT_NONE
        elif self.ca:
            try:
                context.load_verify_locations(cadata=self.ca.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise CredentialsError("the CA bundle holds no PEM certificate") from None
        else:
            context.load_default_certs()
        if self.certificate:
            self._load_identity(context, self.certificate)
        return context

    def _load_identity(self, context: ssl.SSLContext, certificate: bytes) -> None:
        # `ssl` reads keys only from files. This one is private, and gone again at once.
        with tempfile.TemporaryDirectory() as folder:
            pem = Path(folder, "identity.pem")
            pem.write_bytes(certificate + b"\n" + (self.key or b""))
            try:
                context.load_cert_chain(pem, password="")
            except ssl.SSLError:
                raise CredentialsError(
                    "the client certificate and key are not a matching, unencrypted PEM pair"
                ) from None
