"""A throwaway certificate authority for the sandbox."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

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
        self._key, self._name = new_key(), _name(name)
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        builder = self._builder(self._name, self._key, is_authority=True)
        self.certificate = self._sign(builder.add_extension(usage, critical=True))

    @property
    def key(self) -> bytes:
        return key_pem(self._key)

    def issue(self, name: str) -> tuple[bytes, bytes]:
        """Return a certificate and its key, good for serving on loopback and as a client."""
        key = new_key()
        addresses = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = self._builder(_name(name), key, is_authority=False)
        for extension in (
            x509.SubjectAlternativeName(addresses),
            x509.ExtendedKeyUsage(uses),
            issuer,
        ):
            builder = builder.add_extension(extension, critical=False)
        return self._sign(builder), key_pem(key)

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        start, public = datetime.now(UTC) - timedelta(hours=1), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), start, start + _LIFETIME
        )
        builder = builder.add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])
