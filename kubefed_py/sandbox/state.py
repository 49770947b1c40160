"""What a sandbox remembers between commands, in `sandbox.json`."""

import random
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from kubefed_py.errors import KubeFedError

HOST = "host"
STATE_FILE = "sandbox.json"
# Below the ranges that systems use for outgoing connections.
_PORTS = range(20000, 30000)


class Process(BaseModel):
    """A started program, with what tells it from a later one that has its id."""

    pid: int
    arguments: list[str]
    """They name the sandbox's folder, which tells our process from a later one with its id."""


class SandboxState(BaseModel):
    """What a sandbox remembers between commands: its clusters, ports and processes."""

    format: Literal[1] = 1
    members: list[str]
    ports: dict[str, int]
    former_ports: dict[int, str] = {}
    """Ports that listeners have left, until the kubeconfigs and KubeFedClusters have followed."""
    processes: dict[str, Process] = {}
    node: bool = True
    """Whether its clusters have the simulated node."""
    api_digest: str = ""
    """Of the CRDs of the release that last started its controller."""
    versions: list[str] = []
    """The chosen Kubernetes versions, in the order of `clusters`. The last is also for the rest."""
    complete: bool = False
    """Whether `up` has ever finished."""

    @classmethod
    def new(
        cls, members: int, *, node: bool = True, versions: Sequence[str] = ()
    ) -> "SandboxState":
        state = cls(members=[], ports={}, node=node, versions=list(versions))
        for listener in ("etcd", "etcd-peer", "healthz", "metrics", HOST):
            state._assign_port(listener)
        for _ in range(members):
            state.add_member()
        return state

    @classmethod
    def load(cls, folder: Path) -> "SandboxState | None":
        file = folder / STATE_FILE
        try:
            return cls.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise KubeFedError(
                f"{file} is damaged, or from a newer release; stop the processes whose "
                "arguments name its folder, then delete the folder"
            ) from None

    @property
    def clusters(self) -> list[str]:
        return [HOST, *self.members]

    def version_of(self, cluster: str) -> str | None:
        """Return the Kubernetes version that was chosen for a cluster, if one was."""
        return next(reversed(self.versions[: self.clusters.index(cluster) + 1]), None)

    def add_member(self) -> str:
        name = f"cluster{len(self.members) + 1}"
        self.members.append(name)
        self._assign_port(name)
        return name

    def move(self, listener: str) -> None:
        """Give the listener a new port."""
        self.former_ports[self.ports[listener]] = listener
        self._assign_port(listener)

    def with_current_ports(self, text: str) -> str:
        """Return `text` with each former address replaced by the present one."""
        for port, listener in self.former_ports.items():
            text = re.sub(
                rf"\b(127\.0\.0\.1|localhost):{port}\b", rf"\1:{self.ports[listener]}", text
            )
        return text

    def _assign_port(self, listener: str) -> None:
        unused = list(set(_PORTS) - {*self.ports.values(), *self.former_ports})
        random.shuffle(unused)
        self.ports[listener] = next(filter(is_free, unused))

    def url(self, listener: str) -> str:
        return f"https://127.0.0.1:{self.ports[listener]}"

    def save(self, folder: Path) -> None:
        draft = folder / f"{STATE_FILE}.new"
        draft.write_text(self.model_dump_json(indent=2))
        draft.replace(folder / STATE_FILE)


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
