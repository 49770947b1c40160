"""`connect`: opening the connection to a host that every operation takes."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from kubernetes_asyncio.client import ApiClient

from kubefed_py.api import names
from kubefed_py.api.model import check_namespace
from kubefed_py.controlplane.plane import FIELD_MANAGER, ControlPlane
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.kubeconfig import Kubeconfig, locations

_UNNAMED_HOST = "host"


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None,
    context: str | None = None,
    namespace: str = names.SYSTEM_NAMESPACE,
    *,
    dry_run: bool = False,
    report: Callable[[str], None] = lambda _: None,
    allowed_plugins: Collection[str] = (),
    api_client: ApiClient | None = None,
) -> AsyncIterator[ControlPlane]:
    """Yield the control plane in `namespace` of a kubeconfig's context, or of an `api_client`.

    With an `api_client`, which stays open, `context` only names the host, and a kubeconfig is
    needed only to reach members by their contexts.
    """
    check_namespace(namespace, "--kubefed-namespace")
    target: Connection | ApiClient
    if api_client:
        context = context or _UNNAMED_HOST
        loaded = _with_context(kubeconfig, context)
        target = api_client
    else:
        loaded = Kubeconfig.load_or_pod(kubeconfig)
        context = loaded.context_name(context)
        target = await loaded.connection(context)
    async with Client(target, FIELD_MANAGER) as client:
        yield ControlPlane(client, loaded, context, namespace, dry_run, report, allowed_plugins)


def _with_context(path: Path | None, context: str) -> Kubeconfig:
    """Return the kubeconfig, or an empty one if there is none, with `context` added if need be."""
    if path or any(each.exists() for each in locations()):
        loaded = Kubeconfig.load(path)
    else:
        loaded = Kubeconfig.parse(b"", "the kubeconfig")
    return replace(loaded, contexts={context: {}, **loaded.contexts})
