"""A throwaway certificate authority for the sandbox."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_LIFETIME = timedelta(days=3650)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


class Authority:
    """A certificate authority that lives as long as the sandbox."""

    def __init__(self, name: str = "kubefed-sandbox") -> None:
        self._key, self._name = new_key(), x509.Name.from_rfc4514_string(f"CN={name}")
        self.key = key_pem(self._key)
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(name, self._key, [x509.BasicConstraints(True, None), usage])

    def issue(self, name: str) -> tuple[bytes, bytes]:
        """Return a certificate and its key, good for serving on loopback and as a client."""
        key = new_key()
        addresses = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        extensions = [
            x509.BasicConstraints(False, None),
            x509.SubjectAlternativeName(addresses),
            x509.ExtendedKeyUsage(uses),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        return self._sign(name, key, extensions), key_pem(key)

    def _sign(
        self, name: str, key: ec.EllipticCurvePrivateKey, extensions: list[x509.ExtensionType]
    ) -> bytes:
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        start, public = datetime.now(UTC) - timedelta(hours=1), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), start, start + _LIFETIME
        )
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(public)):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
