"""Members and kubeconfig contexts: the name that a context gives, and which one leads where."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from kubefed_py.api.cluster import CLUSTERS, server_url
from kubefed_py.api.model import is_subdomain
from kubefed_py.api.names import JOINED_ANNOTATION
from kubefed_py.controlplane.account import Account
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import SERVICE_ACCOUNTS
from kubefed_py.kube.client import Client
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Json, Key, dig

_EKS = re.compile(r"arn:[\w-]+:(eks:.*):cluster/")
_LONGEST = 63  # that of a label's value, where templates often put the name
_DIGEST = 8


def name_for(context: str) -> str:
    """Return the context's name if a member can have it, or else a valid one close to it.

    Regions, accounts and projects stay, as they tell namesakes apart. A `user@` goes, so that
    colleagues get the same name.
    """
    if is_subdomain(context):
        return context
    cluster = _EKS.sub(r"\1:", context).rpartition("@")[2].lower()
    labels = (re.sub("[^a-z0-9]+", "-", label).strip("-") for label in cluster.split("."))
    name = ".".join(filter(None, labels))
    if name and len(name) <= _LONGEST:
        return name
    digest = hashlib.sha256((name or context).encode()).hexdigest()[:_DIGEST]
    return f"{name[: _LONGEST - _DIGEST - 1].rstrip('-.') or 'cluster'}-{digest}"


def context_for(member: str, endpoint: str, servers: Mapping[str, str]) -> str | None:
    """Return the context that stands for a member, if one clearly does.

    `servers` has each context's URL.
    """
    if member in servers:
        return member
    namesakes = sorted(context for context in servers if name_for(context) == member)
    if at_endpoint := [context for context in namesakes if servers[context] == endpoint]:
        return at_endpoint[0]
    return namesakes[0] if len({servers[context] for context in namesakes}) == 1 else None


async def identify(plane: ControlPlane, name: str, context: str | None) -> tuple[str, str]:
    """Return a member's name and its context. `name` is the member's, or that of its context."""
    if context not in (None, name):
        return name, context or name
    is_context = name in plane.kubeconfig.contexts
    member = name_for(name) if is_context else name
    cluster = await plane.client.find(CLUSTERS, plane.key(member)) if member else None
    if cluster is None:
        return member, name
    context = name if is_context else context_of(plane.kubeconfig, cluster) or name
    if context != member and not await _leads_to(plane, context, cluster):
        raise KubeFedError(
            f"context {context!r} gives the name {member}, but the member of that name is another "
            f"cluster, at {_endpoint(cluster)}; give both a NAME and --cluster-context"
        )
    return member, context


def context_of(kubeconfig: Kubeconfig, cluster: Json) -> str | None:
    """Return the context that has a KubeFedCluster's name, or from which that name is derived."""
    return contexts_of(kubeconfig, [cluster]).get(Key.of(cluster).name)


def contexts_of(kubeconfig: Kubeconfig, clusters: Iterable[Json]) -> dict[str, str]:
    """Return the `context_of` each member that has one, in one pass over the kubeconfig."""
    servers: dict[str, dict[str, str]] = defaultdict(dict)
    for context in filter(None, kubeconfig.contexts):
        server = server_url(str(kubeconfig.entries(context)[0].get("server")))
        servers[name_for(context)][context] = server
    endpoints = {Key.of(cluster).name: _endpoint(cluster) for cluster in clusters}
    found = {name: context_for(name, url, servers[name]) for name, url in endpoints.items()}
    return {name: context for name, context in found.items() if context}


def account_of(
    plane: ControlPlane, member: str, cluster: Json | None, host_name: str | None = None
) -> Account:
    """Return a member's account. One that is joined keeps it, whatever the host is called now."""
    if not host_name and (mark := dig(cluster, "metadata", "annotations", JOINED_ANNOTATION)):
        host_name = str(mark).removeprefix(f"{member}-")
    return Account(member, host_name or name_for(plane.context), plane.namespace)


async def _leads_to(plane: ControlPlane, context: str, cluster: Json) -> bool:
    """Whether the context reaches this member: it has its route, or finds its account.

    Several contexts can give one name, so the name alone does not tell.
    """
    given, _ = plane.kubeconfig.entries(context)
    route = (
        server_url(str(given.get("server"))),
        given.get("proxy-url"),
        given.get("tls-server-name"),
    )
    stored = (dig(cluster, "spec", name) for name in ("proxyURL", "tlsServerName"))
    if route == (_endpoint(cluster), *stored):
        return True
    account = account_of(plane, Key.of(cluster).name, cluster)
    async with Client(await plane.kubeconfig.connection(context), FIELD_MANAGER) as member:
        return await member.find(SERVICE_ACCOUNTS, account.key) is not None


def _endpoint(cluster: Json) -> str:
    return server_url(dig(cluster, "spec", "apiEndpoint") or "")
