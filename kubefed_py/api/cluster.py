"""KubeFedCluster: one member, and how to reach it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from kubefed_py.api import names
from kubefed_py.api.model import FieldError, Model, Subdomain, Time
from kubefed_py.objects import Json, Resource, dig, nests_deeper, packed

CLUSTERS = Resource(names.CORE_GROUP, names.VERSION, "kubefedclusters", "KubeFedCluster")
READ_ONLY = "ReadOnly"
WRITE_FORBIDDEN = "WriteForbidden"
DUPLICATE = "Duplicate"
"""The condition that is present while nothing is written to the member."""
VALUES_PROBLEM = "valuesProblem"
"""In what tenants are told of a KubeFedCluster, the field that says why its values are not."""
_MOST_VALUE_BYTES = 16 * 1024
_DEEPEST_VALUE = 20


def _check_url(url: str, schemes: tuple[str, ...]) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError(f"must be a URL ({', '.join(schemes)}) with a port from 1 to 65535")
    try:
        str(parts.hostname).encode("idna")
    except UnicodeError:
        raise ValueError(
            "must have a valid host name, with 1 to 63 characters between dots"
        ) from None


def server_url(endpoint: str) -> str:
    """Return the URL for an `apiEndpoint`, which may be only a host."""
    return (endpoint if "://" in endpoint else f"https://{endpoint}").rstrip("/")


class MemberValues(NamedTuple):
    """A member's `spec.values`. Bad ones fail only what uses them, so they are no error here."""

    json: str = "{}"
    """Canonical JSON, in which 1 and true differ as they do not in Python."""
    problem: str | None = None
    """Why they cannot be used."""

    @classmethod
    def of(cls, cluster: Json) -> "MemberValues":
        try:
            return cls(values_json(dig(cluster, "spec", "values")), cluster.get(VALUES_PROBLEM))
        except FieldError as error:
            return cls(problem=str(error))


def values_json(values: Any, field: str = "spec.values") -> str:
    """Return a member's values as canonical JSON. Raises FieldError if they are past a limit."""
    if not isinstance(values, dict | None):
        raise FieldError(field, "must be a map")
    if nests_deeper(values, _DEEPEST_VALUE):
        raise FieldError(field, f"is nested over {_DEEPEST_VALUE} levels deep; flatten it")
    text = packed(values or {}, sort_keys=True)
    if len(text) > _MOST_VALUE_BYTES:
        limit = f"{_MOST_VALUE_BYTES // 1024} KiB"
        raise FieldError(field, f"is over {limit} as JSON; move what is large to an override")
    return text.decode()


def with_values(values: Json | None, patch: Mapping[str, Any]) -> Json:
    """Return `values` after a JSON merge patch: maps merge by key, and a null removes its key."""
    merged = dict(values) if isinstance(values, dict) else {}
    for key, value in patch.items():
        merged[key] = with_values(merged.get(key), value) if isinstance(value, dict) else value
        if value is None:
            del merged[key]
    return merged


class SecretRef(Model):
    """A Secret in the control plane's namespace."""

    name: Subdomain
    """The name of the Secret."""


class ClusterSpec(Model):
    """How to reach a member, and how to verify it."""

    api_endpoint: str
    """The member's API server: a URL, a host, or host:port."""
    ca_bundle: Annotated[str, Field(json_schema_extra={"format": "byte"})] | None = None
    """Base64 of the PEM certificates to trust. Without it, the system's roots are used."""
    tls_server_name: str | None = None
    """The name to ask for and to expect in its certificate, if not the host in apiEndpoint."""
    secret_ref: SecretRef
    """The Secret, in the system namespace, that holds the member's credentials."""
    disabled_tls_validations: list[Literal["*", "SubjectName", "ValidityPeriod"]] = Field(
        default_factory=list, alias="disabledTLSValidations"
    )
    """Certificate checks to skip. `*` skips all, and stands alone."""
    proxy_url: str = Field(default="", alias="proxyURL")
    """An http, https or socks5 proxy for this member."""
    values: dict[str, Any] | None = None
    """Up to 16 KiB of any JSON, for ${cluster.values.KEY}. It is not secret: tenants read it."""

    @field_validator("api_endpoint")
    @classmethod
    def _endpoint(cls, endpoint: str) -> str:
        _check_url(server_url(endpoint), ("https", "http"))
        if "@" in endpoint:
            raise ValueError("must not hold credentials; put them in the member's Secret")
        if "?" in endpoint or "#" in endpoint:  # it would swallow the path of every request
            raise ValueError("must not hold a query or a fragment; remove it")
        return endpoint

    @field_validator("tls_server_name")
    @classmethod
    def _server_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[-\w:]{1,63}(\.[-\w]{1,63})*\.?", name, re.ASCII):
            raise ValueError("must be a host name or an IP address")
        return name

    @field_validator("proxy_url")
    @classmethod
    def _proxy(cls, url: str) -> str:
        if url:
            _check_url(url, ("http", "https", "socks5"))
        return url

    @field_validator("disabled_tls_validations")
    @classmethod
    def _star_alone(cls, checks: list[str]) -> list[str]:
        if "*" in checks and len(checks) > 1:
            raise ValueError("'*' must be the only entry")
        return checks


class ClusterCondition(Model):
    """One aspect of a member's health."""

    type: str
    """What the condition is about, such as Ready."""
    status: str
    """True, False or Unknown."""
    reason: str | None = None
    """The cause, as one word for programs."""
    message: str | None = None
    """The cause, for people."""
    last_probe_time: Time
    """When the probe ran that last changed this condition."""
    last_transition_time: Time | None = None
    """When the status last changed."""


class ClusterStatus(Model):
    """What the controller's probes have found of a member."""

    conditions: list[ClusterCondition]
    """Whether the member is ready, and whether it may be written to."""
    kubernetes_version: str | None = None
    """The version of its API server."""
    api_versions: list[str] | None = None
    """Each group/version and group/version/Kind that it serves, for rendering Helm charts."""
    region: str | None = None
    """A field of KubeFed's, which the controller does not set."""
    zones: list[str] | None = None
    """A field of KubeFed's, which the controller does not set."""
