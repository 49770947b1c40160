"""kubefed-controller."""

import os
import re
import resource
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from kubefed_py import __version__
from kubefed_py.api import names
from kubefed_py.api.cluster import server_url
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.api.model import InvalidError, is_subdomain
from kubefed_py.cli.options import AllowedPlugins, KubeconfigPath
from kubefed_py.cli.output import say
from kubefed_py.cli.running import STYLE, run
from kubefed_py.delivery.settings import Settings as DeliverySettings
from kubefed_py.features.removals.guard import RemovalLimit
from kubefed_py.kube.credentials import POD_ACCOUNT, in_cluster
from kubefed_py.kube.flowcontrol import TokenBucket
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.kube.memory import collect_garbage_in_larger_steps, keep_buffers_off_the_heap
from kubefed_py.manager import Manager
from kubefed_py.manifests.reader import Manifests
from kubefed_py.telemetry import logs

app = typer.Typer(add_completion=False, **STYLE)

_DEBUG_VERBOSITY = 4


@app.command()
def controller(
    kubeconfig: KubeconfigPath = None,
    context: Annotated[str | None, typer.Option(help="The host's context.")] = None,
    master: Annotated[
        str | None, typer.Option(help="The host's URL, if not the context's.")
    ] = None,
    kubefed_namespace: Annotated[
        str | None, typer.Option(help="The control plane's namespace; in a pod, the pod's.")
    ] = None,
    kubefed_config: Annotated[
        Path | None, typer.Option(help="The KubeFedConfig to create if the host has none.")
    ] = None,
    healthz_addr: Annotated[
        str, typer.Option(help="For /healthz and /readyz; 0 for off.")
    ] = ":8080",
    metrics_addr: Annotated[str, typer.Option(help="For /metrics; 0 for off.")] = ":9090",
    rest_config_qps: Annotated[
        float, typer.Option(min=0, help="Requests a second to the host; 0 leaves it to the host.")
    ] = 0,
    rest_config_burst: Annotated[int, typer.Option(min=1, help="The burst above that rate.")] = 200,
    max_removals: Annotated[
        int, typer.Option(min=0, help="Hold more removals than this from one member; 0 for off.")
    ] = 100,
    guard_deletions: Annotated[
        bool, typer.Option(help="Count deleted objects' copies against --max-removals too.")
    ] = True,
    leader_elect: Annotated[
        bool, typer.Option(help="Write only while holding the Lease, so that replicas can run.")
    ] = True,
    upgrade_crds: Annotated[
        bool, typer.Option(help="Bring the host's CRDs up to date. If off, only report old ones.")
    ] = True,
    enable_cleanup: Annotated[
        bool, typer.Option("--enable-cleanup", help="Run cleanup policies.")
    ] = False,
    shards: Annotated[
        int, typer.Option(min=1, max=32, help="Split the namespaces among this many replicas.")
    ] = 1,
    allowed_plugins: AllowedPlugins = None,
    enable_delivery: Annotated[
        bool,
        typer.Option("--enable-delivery", help="Run FleetKustomizations and FleetHelmReleases."),
    ] = False,
    default_service_account: Annotated[
        str, typer.Option(help="As whom a delivery that names no account writes.")
    ] = "default",
    allow_cross_namespace_refs: Annotated[
        bool,
        typer.Option(
            "--allow-cross-namespace-refs",
            help="Let sourceRef and dependsOn name another namespace.",
        ),
    ] = False,
    kustomize: Annotated[str, typer.Option(help="The program that builds.")] = "kustomize",
    helm: Annotated[str, typer.Option(help="The program that renders charts.")] = "helm",
    scratch_dir: Annotated[
        Path | None, typer.Option(help="Where sources are unpacked, if not in TMPDIR.")
    ] = None,
    verbosity: Annotated[int, typer.Option("--v", "-v", help="4 or more logs every write.")] = 2,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Propagate the host's Federated* objects to its members."""
    if version:
        say(f"kubefed-controller version: {__version__}")
        return
    if master and not re.fullmatch(r"(https?://)?[^\s/@]+(/[^\s/]\S*)?/?", master):
        raise InvalidError("--master must be an http or https URL, or host:port")
    if shards > 1 and not leader_elect:
        raise InvalidError("--shards needs leader election; leave out --leader-elect=false")
    if not is_subdomain(default_service_account):
        raise InvalidError("--default-service-account must be the name of a ServiceAccount")
    delivery = DeliverySettings(
        default_service_account, allow_cross_namespace_refs, kustomize, helm, scratch_dir
    )
    logs.configure(debug=verbosity >= _DEBUG_VERBOSITY)
    _allow_many_connections()
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (
        kubeconfig or context or os.environ.get("KUBECONFIG")
    )
    default_config = _default_config(kubefed_config)
    namespace = kubefed_namespace or (_pod_namespace() if in_pod else names.SYSTEM_NAMESPACE)

    async def serve() -> None:
        connection = (
            in_cluster()
            if in_pod
            else await Kubeconfig.load(kubeconfig).connection(context, attended=False)
        )
        connection = replace(connection, server=server_url(master) if master else connection.server)
        limit = TokenBucket(rest_config_qps, rest_config_burst) if rest_config_qps else None
        await Manager(
            connection,
            namespace,
            default_config,
            healthz_addr,
            metrics_addr,
            limit,
            RemovalLimit(max_removals, guard_deletions),
            allowed_plugins or (),
            leader_elect,
            cleanup=enable_cleanup,
            shards=shards,
            upgrade_crds=upgrade_crds,
            delivery=delivery if enable_delivery else None,
        ).run()

    keep_buffers_off_the_heap()
    collect_garbage_in_larger_steps()
    uvloop.run(serve())


def _pod_namespace() -> str:
    return (POD_ACCOUNT / "namespace").read_text().strip()


def _default_config(file: Path | None) -> ConfigSpec:
    """Return the spec of the KubeFedConfig to create if the host has none."""
    if file is None:
        scope = os.environ.get("DEFAULT_KUBEFED_SCOPE") or "Cluster"
        return ConfigSpec.parse({"scope": scope}, "DEFAULT_KUBEFED_SCOPE")
    manifests = Manifests.read([file])
    if manifests.errors:
        raise InvalidError("\n".join(map(str, manifests.errors)))
    configs = [each for each in manifests.documents if each.obj["kind"] == CONFIGS.kind]
    if len(configs) != 1:
        raise InvalidError(f"{file}: must hold exactly one {CONFIGS.kind}")
    return ConfigSpec.parse(configs[0].obj.get("spec"), f"{configs[0].where()}: spec")


def _allow_many_connections() -> None:
    """Raise the limit on open files, since each type in each member holds a connection."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def main() -> None:
    run(app, "kubefed-controller", failure=1)


if __name__ == "__main__":
    main()
