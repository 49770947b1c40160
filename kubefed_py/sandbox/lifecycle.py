"""`up`, `down` and `env`."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kubefed_py.errors import KubeFedError
from kubefed_py.sandbox import binaries
from kubefed_py.sandbox.layout import Layout
from kubefed_py.sandbox.locking import locked
from kubefed_py.sandbox.processes import Processes
from kubefed_py.sandbox.running import PortTakenError, Sandbox
from kubefed_py.sandbox.state import HOST, STATE_FILE, SandboxState

DEFAULT_MEMBERS = 2
_TRIES = 3
_OWN_FILES = ("pki", "bin", "logs", "etcd", "kubectl-cache", "kubeconfig", f"{STATE_FILE}.new")

Report = Callable[[str], None]


async def up(
    folder: Path,
    members: int | None = None,
    report: Report = lambda _: None,
    *,
    node: bool = True,
    versions: Sequence[str] = (),
) -> Sandbox:
    """Start a sandbox, or finish starting the one that is there. One without a node stays so.

    `versions` are those of Kubernetes, for the host and then each member. The last is repeated.
    """
    versions = [binaries.full_version(each) for each in versions]
    if members and len(versions) > members + 1:
        raise KubeFedError(
            f"{len(versions)} Kubernetes versions are more than the host and its members; "
            f"give fewer, or pass --members {len(versions) - 1}"
        )
    async with locked(folder):
        state = SandboxState.load(folder)
        if state is None and any(folder.iterdir()):
            raise KubeFedError(f"{folder} holds other files; give an empty or new folder")
        if state and state.complete:
            if members not in (None, len(state.members)):
                raise KubeFedError(
                    f"the sandbox has {len(state.members)} members; "
                    f"run `kubefedctl sandbox down` first to get one with {members}"
                )
            if state.node and not node:
                raise KubeFedError(
                    "the sandbox has the simulated node; "
                    "run `kubefedctl sandbox down` first to get one without"
                )
            _check_versions(state, versions)
            return await _start(await _layout(folder, state, report), report)
        await _clear(folder)
        try:
            members = members or max(DEFAULT_MEMBERS, len(versions) - 1)
            state = SandboxState.new(members, node=node, versions=versions)
            layout = await _layout(folder, state, report)
            state.save(folder)
            layout.write_credentials()
            return await _start(layout, report)
        except BaseException:
            await _clear(folder)
            _remove_if_empty(folder)
            raise


async def down(folder: Path) -> bool:
    """Stop every process and delete every file of the sandbox. Return whether there was one."""
    if SandboxState.load(folder) is None:
        return False
    async with locked(folder):
        await _clear(folder)
        _remove_if_empty(folder)
    return True


def environment(folder: Path) -> dict[str, str]:
    """Return the variables that point kubectl and kubefedctl at the sandbox. PATH is a prefix."""
    state = SandboxState.load(folder)
    if state is None or not state.complete or not Processes(folder, state).find("etcd"):
        raise KubeFedError("no sandbox is running; start one with `kubefedctl sandbox up`")
    return {
        "KUBECONFIG": str(folder / "kubeconfig"),
        "KUBECACHEDIR": str(folder / "kubectl-cache"),
        "PATH": str(folder / "bin"),
    }


def _check_versions(state: SandboxState, wanted: list[str]) -> None:
    """Raise if the sandbox runs other versions than those wanted."""
    has = [state.version_of(each) or binaries.KUBERNETES_VERSION for each in state.clusters]
    if wanted and has != wanted + wanted[-1:] * (len(has) - len(wanted)):
        raise KubeFedError(
            f"the sandbox runs Kubernetes {', '.join(has)}; "
            "run `kubefedctl sandbox down` first to get one with other versions"
        )


async def _layout(folder: Path, state: SandboxState, report: Report) -> Layout:
    """Return the sandbox's layout, having fetched the programs of each of its versions."""
    versions = dict.fromkeys(map(state.version_of, state.clusters))
    programs = {version: await binaries.find_or_fetch(report, version) for version in versions}
    return Layout(folder, programs[state.version_of(HOST)], state, programs)


async def _start(layout: Layout, report: Report) -> Sandbox:
    """Start the processes that do not run."""
    layout.link_tools(await binaries.sandbox_tools(report))
    sandbox = Sandbox(layout)
    await sandbox.stop_other_release(report)
    if not sandbox.stopped:
        report("The sandbox is already running")
        return sandbox
    if layout.state.complete:
        report(f"Restarting what has stopped: {', '.join(sandbox.stopped)}")
    # A port can be taken between the look at it and the start of its process.
    for _ in range(_TRIES - 1):
        with suppress(PortTakenError):
            await sandbox.start(report)
            return sandbox
    await sandbox.start(report)
    return sandbox


async def _clear(folder: Path) -> None:
    if (state := SandboxState.load(folder)) is None:
        return
    await Processes(folder, state).stop(*state.processes)
    # By name, so that files which someone saved here are never lost. The state goes last.
    for name in (*_OWN_FILES, STATE_FILE):
        if (path := folder / name).is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
