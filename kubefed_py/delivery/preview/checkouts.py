"""Which local folder stands for a delivery's source."""

import re
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kubefed_py.api.model import InvalidError
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Key

_URL = re.compile(r"[a-z+]+://(?:[^/]*@)?(?P<host>[^/]+?)(?::[0-9]+)?/(?P<path>.+)")
_SCP = re.compile(r"(?:[^/]*@)?(?P<host>[^/:]+):(?!//)(?P<path>.+)")


@dataclass(frozen=True)
class Checkouts:
    """The folders that `--source-root` names."""

    named: dict[str, Path]
    """By the name of a delivery, or by "" for all others."""

    @classmethod
    def parse(cls, flags: Iterable[str], owners: Iterable[Key]) -> "Checkouts":
        known = {name for each in owners for name in (each.name, str(each))}
        named: dict[str, Path] = {}
        for flag in flags:
            name, _, folder = flag.partition("=")
            name, folder = (name, folder) if name in known and folder else ("", flag)
            if not Path(folder).is_dir():
                cure = "give DIR, or NAME=DIR for a FleetKustomization or FleetHelmRelease here"
                raise KubeFedError(f"--source-root: {folder} is not a folder; {cure}")
            if name in named:
                raise KubeFedError("--source-root: is given twice; give NAME=DIR for each source")
            named[name] = Path(folder)
        return cls(named)

    def root(self, owner: Key, file: str, url: str | None, warn: Callable[[str], None]) -> Path:
        """Return the source's root. `url` is that of its repository, if it has a known one."""
        if named := self.named.get(str(owner)) or self.named.get(owner.name):
            return named
        holder = checkout_of(Path(file)) if Path(file).is_file() else None
        root = self.named.get("") or holder or checkout_of(Path.cwd()) or Path.cwd()
        wanted, remotes = repository(url or ""), _remotes(root)
        cure = f"name its checkout with --source-root {owner.name}=DIR"
        if wanted and remotes and wanted not in remotes:
            problem = f"follows {wanted}, but {root} is a checkout of {', '.join(sorted(remotes))}"
            if "" not in self.named:
                raise InvalidError(f"{problem}; {cure}")
            warn(f"{problem}, and is built all the same")
        elif not (wanted and remotes) and "" not in self.named:
            warn(f"is built from {root}, which is not known to be its source; {cure}")
        return root


def checkout_of(path: Path) -> Path | None:
    """Return the top of the Git checkout that holds `path`."""
    path = path.resolve()
    return next((each for each in (path, *path.parents) if (each / ".git").exists()), None)


def repository(url: str) -> str | None:
    """Return `host/path`, which HTTPS and SSH share. None for a local path."""
    found = _URL.fullmatch(url) or _SCP.fullmatch(url)
    return found and f"{found['host']}/{found['path'].strip('/')}".lower().removesuffix(".git")


def _remotes(root: Path) -> set[str]:
    try:
        command = ["git", "-C", str(root), "remote", "--verbose"]
        listed = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return set()
    return set(filter(None, map(repository, re.findall(r"\t(\S+)", listed))))
