"""How to reach a member, from its KubeFedCluster and its Secret."""

import base64
from collections.abc import Container
from dataclasses import replace

from kubefed_py.api.cluster import ClusterSpec, server_url
from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.untrusted import with_kubeconfig
from kubefed_py.objects import Json

CREDENTIAL_KEYS = ("token", "tls.crt", "tls.key", "kubeconfig")


def connection_to(
    spec: ClusterSpec, secret_data: Json | None, allowed_plugins: Container[str]
) -> Connection:
    """Return the connection to a member. `secret_data` is None if its Secret is missing."""
    secret = f"Secret {spec.secret_ref.name}"
    if secret_data is None:
        raise CredentialsError(
            f"{secret} does not exist; create it, or run `kubefedctl join` again"
        )
    token, certificate, key, kubeconfig = (
        base64.b64decode(secret_data.get(name) or "") for name in CREDENTIAL_KEYS
    )
    if bool(certificate) != bool(key):
        raise CredentialsError(f"{secret} must have both `tls.crt` and `tls.key`, or neither")
    # The token comes first, so that `join` can mend any Secret.
    if token.strip() or certificate:
        return replace(
            route_to(spec),
            token=token.decode(errors="replace").strip() or None,
            certificate=certificate or None,
            key=key or None,
        )
    if kubeconfig:
        source = f"{secret}: kubeconfig"
        try:
            connection = with_kubeconfig(route_to(spec), kubeconfig, source, allowed_plugins)
        except ValueError:  # YAML reads numbers that are too long for Python to print
            raise CredentialsError(f"{source}: holds a value that is no text; quote it") from None
        return replace(connection, server_name=spec.tls_server_name or connection.server_name)
    raise CredentialsError(
        f"{secret} has no key `token`, `tls.crt` or `kubeconfig`; put its credentials there"
    )


def route_to(spec: ClusterSpec) -> Connection:
    """Return the connection to a member, without credentials."""
    try:
        ca = base64.b64decode(spec.ca_bundle or "")
    except ValueError:
        raise CredentialsError("spec.caBundle: must be base64") from None
    skipped = spec.disabled_tls_validations
    return Connection(
        server_url(spec.api_endpoint),
        ca=ca or None,
        verify="*" not in skipped,
        verify_name="SubjectName" not in skipped,
        verify_dates="ValidityPeriod" not in skipped,
        server_name=spec.tls_server_name or None,
        proxy=spec.proxy_url or None,
    )
