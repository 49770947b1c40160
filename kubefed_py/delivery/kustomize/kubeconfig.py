"""Flux's `kubeConfig`, as a placement."""

from collections.abc import Iterable, Mapping

from yarl import URL

from kubefed_py.api.cluster import server_url
from kubefed_py.api.model import FieldError
from kubefed_py.delivery.kustomize.models import SecretKey
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Json, Key, dig


def placement_by_kubeconfig(
    reference: SecretKey, data: Mapping[str, str], clusters: Iterable[Json]
) -> Json:
    """Return a placement on the member that has the server of the kubeconfig in a Secret's `data`.

    Its credentials are never used.
    """
    field = "spec.kubeConfig.secretRef"
    keys = [reference.key] if reference.key else ["value", "value.yaml"]
    what = f"Secret {reference.name}"
    if not (text := next(filter(None, map(data.get, keys)), None)):
        raise FieldError(field, f"{what} has no key {' or '.join(keys)}; add it")
    kubeconfig = Kubeconfig.parse(text.encode(), f"{field}: {what}")
    address = _address(kubeconfig.entries()[0].get("server"))
    for cluster in clusters:
        if address and _address(dig(cluster, "spec", "apiEndpoint")) == address:
            return {"clusters": [{"name": Key.of(cluster).name}]}
    join = f"kubefedctl join NAME --cluster-context {kubeconfig.context_name()}"
    raise FieldError(field, f"{what} names a server that is not joined; run `{join}`")


def _address(server: object) -> tuple[object, ...] | None:
    try:
        url = URL(server_url(server)) if isinstance(server, str) else None
        return (url.scheme, url.host, url.port, url.path) if url else None
    except ValueError:
        return None
