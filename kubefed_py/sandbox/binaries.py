"""The Kubernetes programs: from KUBEBUILDER_ASSETS, or fetched once from conda-forge."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kubefed_py.errors import KubeFedError
from kubefed_py.sandbox.locking import locked

KUBERNETES_VERSION = "1.34.3"
KUSTOMIZE_VERSION = "5.8.1"
HELM_VERSION = "4.2.0"
# One of each minor version that we support. conda-forge has no build of 1.26 to 1.28.
KUBERNETES_VERSIONS = (
    *("1.22.4", "1.23.6", "1.24.3", "1.25.3", "1.29.4", "1.30.3", "1.31.4", "1.32.3", "1.33.4"),
    KUBERNETES_VERSION,
)
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def full_version(given: str) -> str:
    """Return the version that a sandbox runs for `1.29`, `v1.29` or `1.29.4`."""
    for version in KUBERNETES_VERSIONS:
        if given.removeprefix("v") in (version, version.rpartition(".")[0]):
            return version
    known = ", ".join(version.rpartition(".")[0] for version in KUBERNETES_VERSIONS)
    raise KubeFedError(f"the sandbox has no Kubernetes {given!r}; choose among {known}")


async def find_or_fetch(report: Callable[[str], None], version: str | None = None) -> Path:
    """Return the folder that holds the programs. KUBEBUILDER_ASSETS yields to a chosen version."""
    if version is None and (assets := os.environ.get("KUBEBUILDER_ASSETS")):
        if missing := [name for name in _PROGRAMS if not os.access(Path(assets, name), os.X_OK)]:
            raise KubeFedError(
                f"KUBEBUILDER_ASSETS ({assets}) lacks {', '.join(missing)}; "
                "add them, or unset it to have all fetched"
            )
        return Path(assets).absolute()
    cure = "check the network"
    if version is None:
        version = KUBERNETES_VERSION
        cure += f", or set KUBEBUILDER_ASSETS to a folder with {', '.join(_PROGRAMS)}"
    packages = (f"kubernetes-server=={version}", f"kubernetes-client=={version}", "etcd>=3.4.16")
    return await fetch(f"kubernetes-{version}", packages, report, cure)


@dataclass(frozen=True)
class Tool:
    """A program that delivery runs, and its package."""

    name: str
    package: str
    version: str

    async def find_or_fetch(self, report: Callable[[str], None]) -> Path:
        """Return the program: the one on PATH, or else a fetched one."""
        if found := shutil.which(self.name):
            return Path(found).resolve()
        name, package = f"{self.name}-{self.version}", f"{self.package}=={self.version}"
        cure = f"check the network, or put {self.name} on PATH"
        return await fetch(name, [package], report, cure) / self.name

    async def for_sandbox(self, report: Callable[[str], None]) -> Path | None:
        """Return the program, if it can be had. With KUBEBUILDER_ASSETS nothing is fetched."""
        if not (assets := os.environ.get("KUBEBUILDER_ASSETS")):
            return await self.find_or_fetch(report)
        found = shutil.which(self.name, path=assets) or shutil.which(self.name)
        return Path(found).resolve() if found else None


_KUSTOMIZE = Tool("kustomize", "kustomize", KUSTOMIZE_VERSION)
_HELM = Tool("helm", "kubernetes-helm", HELM_VERSION)
kustomize, helm = _KUSTOMIZE.find_or_fetch, _HELM.find_or_fetch


async def sandbox_tools(report: Callable[[str], None]) -> dict[str, Path]:
    """Return those of delivery's programs that can be had, by name."""
    found = {tool.name: await tool.for_sandbox(report) for tool in (_KUSTOMIZE, _HELM)}
    return {name: path for name, path in found.items() if path}


async def fetch(
    name: str,
    packages: Sequence[str],
    report: Callable[[str], None],
    cure: str = "check the network",
) -> Path:
    """Return the folder with the programs of `packages`, which the cache keeps under `name`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kubefed-py")
    prefix = cache / name
    complete = prefix / ".complete"
    async with locked(cache):
        if not complete.exists():
            report(f"Fetching {', '.join(packages)} from conda-forge, once")
            try:
                await _install(packages, prefix, cache, report)
            except Exception as error:  # rattler's errors share no base class
                problem = f"cannot fetch {name} from conda-forge: {error}"
                raise KubeFedError(f"{problem}; {cure}") from None
            complete.touch()
    return prefix / "bin"


async def _install(
    packages: Sequence[str], prefix: Path, cache: Path, report: Callable[[str], None]
) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    report(f"Downloading {len(records)} packages ({megabytes} MB) into {cache}")
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
