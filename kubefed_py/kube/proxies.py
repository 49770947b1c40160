"""Which proxy a request takes, by the variables that Go programs such as kubectl read."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from kubefed_py.kube.connection import CredentialsError

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_CIDR = re.compile(r"[0-9a-f.:]+/[0-9]{1,3}")
_LEADING_ZEROS = re.compile(r"\b0+(?=[0-9])")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([^:]*)")


def proxy_for(url: URL, environment: Mapping[str, str]) -> URL | None:
    """Return the proxy for `url`, or None to connect directly. No name is ever resolved."""

    def read(name: str) -> str:
        return (environment.get(name) or environment.get(name.lower(), "")).strip()

    variable = f"{url.scheme.upper()}_PROXY"
    if url.scheme not in ("http", "https") or not (proxy := read(variable)):
        return None
    host = (url.raw_host or "").lower()
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return None
    entries = (entry.strip() for entry in read("NO_PROXY").lower().split(","))
    if any(_exempts(entry, host, str(url.port)) for entry in entries):
        return None
    return _parse(proxy, variable)


def _parse(proxy: str, variable: str) -> URL:
    # Go ignores a value that it cannot parse, and so goes round a proxy that was asked for.
    try:
        url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme in _PORTS and url.host:
            # To Go, socks5 is socks5h: the proxy resolves names.
            return url.with_scheme(url.scheme.removesuffix("h")).with_port(
                url.port or _PORTS[url.scheme]
            )
    except ValueError:
        pass
    # The value is not quoted, as it may hold a password.
    raise CredentialsError(f"{variable} must be HOST:PORT, or an http, https or socks5 URL")


def _exempts(entry: str, host: str, port: str) -> bool:
    """Whether one entry of NO_PROXY matches. A malformed one matches nothing."""
    if entry == "*":
        return True
    address = _address(host)
    if _CIDR.fullmatch(entry):
        return address is not None and _is_within(address, entry)
    if split := _HOST_AND_PORT.fullmatch(entry):
        if split[2] not in ("", port):
            return False
        entry = split[1].strip("[]")
    if address:
        return address == _address(entry)
    domain = _punycode(entry.removeprefix("*") if entry.startswith("*.") else entry)
    if domain.startswith("."):
        return host.endswith(domain)
    return bool(domain) and f".{host}".endswith(f".{domain}")


def _is_within(address: IPv4Address | IPv6Address, cidr: str) -> bool:
    try:
        # Kubernetes takes 010.0.0.0/8 for 10.0.0.0/8.
        return address in ip_network(_LEADING_ZEROS.sub("", cidr), strict=False)
    except ValueError:
        return False


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _punycode(domain: str) -> str:
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}"
        for label in domain.split(".")
    )
