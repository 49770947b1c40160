"""Cheaper TLS handshakes with the tests' own servers."""

from unittest.mock import patch
from urllib.parse import urlsplit

from kubefed_py.kube.connection import Connection


def by_p256():
    """Return a context in which keys are agreed by P-256 with servers on loopback.

    Each watch has a connection of its own. Where the system prefers P-384, which OpenSSL 3.0 has
    no fast code for, handshakes are a large part of a controller's start.
    """
    usual = Connection.tls

    def tls(connection):
        context = usual(connection)
        if urlsplit(connection.server).hostname == "127.0.0.1":
            context.set_ecdh_curve("prime256v1")
        return context

    return patch.object(Connection, "tls", tls)
