"""Building a preview's scenario from `-f` and the host's flags."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from kubefed_py.cli.options import HostOptions
from kubefed_py.cli.output import note

if TYPE_CHECKING:
    from kubefed_py.controlplane.plane import ControlPlane
    from kubefed_py.manifests.reader import Manifests
    from kubefed_py.preview.scenario import Expansion, Scenario

SourceRoots = Annotated[
    list[str] | None,
    typer.Option(
        "--source-root",
        metavar="[NAME=]DIR",
        help="The checkout to build from, if not the one that holds the file. Repeatable.",
    ),
]


def expand(
    manifests: "Manifests",
    host: HostOptions,
    namespace: str | None,
    source_roots: list[str] | None,
    *,
    offline: bool,
) -> "Expansion":
    """Add the build of each delivery to `manifests`, and return its side effects."""
    from kubefed_py.preview.scenario import Expansion, is_delivery

    builds = any(is_delivery(each.obj) for each in manifests.documents)
    if not builds and (offline or not manifests.build_notes):
        return Expansion()
    import asyncio

    from kubefed_py.delivery.preview import expansion
    from kubefed_py.sandbox import binaries

    kustomize = cache(lambda: str(asyncio.run(binaries.kustomize(note))))
    helm = cache(lambda: str(asyncio.run(binaries.helm(note))))
    default = _default_namespace(host, namespace, offline=offline)
    request = expansion.ExpansionRequest(manifests, default, source_roots or (), kustomize, helm)
    if offline:
        return asyncio.run(expansion.expand(None, request))
    return host.run(expansion.expand, request)


def show_notes(expansion: "Expansion") -> None:
    """Print the prunes and take-overs, for a command whose results have no place for them."""
    for each in expansion.findings:
        note(f"note: {each.kind} {each.key} is {each.effect}: {'; '.join(each.details)}")
    for text in expansion.notes:
        note(f"note: {text}")


def offline(manifests: "Manifests", host: HostOptions, namespace: str | None) -> "Scenario":
    """Return the scenario of the files alone."""
    from kubefed_py.preview.scenario import Scenario

    default = _default_namespace(host, namespace, offline=True)
    return Scenario.offline(manifests, default, host.kubefed_namespace)


def load(manifests: "Manifests", host: HostOptions, namespace: str | None) -> "Scenario":
    """Return the files on top of the host, or alone if they hold the fleet or nothing at all."""
    from kubefed_py.preview.scenario import holds_fleet

    if holds_fleet(manifests) or not manifests.documents:
        return offline(manifests, host, namespace)
    from kubefed_py.preview import stored
    from kubefed_py.preview.sources import with_sources

    async def read(plane: "ControlPlane") -> "Scenario":
        scenario = await stored.scenario(plane, manifests, namespace)
        snapshot = await stored.with_rollouts(plane, scenario.snapshot)
        return replace(scenario, snapshot=await with_sources(plane, snapshot))

    return host.run(read)


def _default_namespace(
    host: HostOptions, namespace: str | None, *, offline: bool
) -> Callable[[], str]:
    """Return a function that gives the default namespace. The kubeconfig need not exist."""

    @cache
    def default() -> str:
        from kubefed_py.kube.connection import CredentialsError
        from kubefed_py.kube.kubeconfig import Kubeconfig

        read = Kubeconfig.load if offline else Kubeconfig.load_or_pod
        try:
            return namespace or read(host.kubeconfig).namespace(host.context)
        except CredentialsError:
            if host.kubeconfig or host.context:
                raise
            return "default"

    return default
