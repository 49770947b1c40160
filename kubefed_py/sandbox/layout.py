"""A sandbox's files, and the command lines that use them."""

import base64
import json
import secrets
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kubefed_py.objects import Json
from kubefed_py.sandbox import pki
from kubefed_py.sandbox.state import HOST, SandboxState

CONTROLLER = "controller"
NODE = "node"
CERTIFICATE_USER = "sandbox-user"
# All the default ones but one. The simulated node sends no heartbeats, so that one would call
# it unreachable, and have its pods evicted. Those that need a cloud provider stay off unasked.
# Every version knows it by this name, and only 1.28 and later as node-lifecycle-controller.
_KUBERNETES_CONTROLLERS = "*,-nodelifecycle"


def api_server(cluster: str) -> str:
    return f"{cluster}-apiserver"


def controller_manager(cluster: str) -> str:
    return f"{cluster}-controller-manager"


def process_of(listener: str) -> str:
    """Return the name of the process that opens a listener's port."""
    fixed = {"etcd": "etcd", "etcd-peer": "etcd", "healthz": CONTROLLER, "metrics": CONTROLLER}
    return fixed.get(listener) or api_server(listener)


@dataclass(frozen=True)
class Layout:
    """Writes a sandbox's keys and kubeconfigs, and gives the command line of each program."""

    folder: Path
    programs: Path
    """The folder with etcd, kubectl, and the servers of a cluster with no chosen version."""
    state: SandboxState
    programs_by_version: Mapping[str | None, Path] = field(default_factory=dict)

    @property
    def _pki(self) -> Path:
        return self.folder / "pki"

    def write_credentials(self) -> None:
        self._pki.mkdir()
        authority = pki.Authority()
        certificate, key = authority.issue("sandbox")
        files = {"ca.crt": authority.certificate, "server.crt": certificate, "server.key": key}
        # Not etcd's CA, or every client certificate would open etcd. The user
        # that it signs here has no rights until a role is bound to it.
        clients = pki.Authority("kubefed-sandbox-clients")
        files["client-ca.crt"], files["client-ca.key"] = clients.certificate, clients.key
        files["user.crt"], files["user.key"] = clients.issue(CERTIFICATE_USER)
        for name, content in files.items():
            _write_private(self._pki / name, content)
        self.write_cluster_credentials()

    def write_cluster_credentials(self) -> None:
        """Give each cluster that lacks them its keys, and list all in the kubeconfig."""
        tokens = {}
        for cluster in self.state.clusters:
            file = self._pki / f"{cluster}-tokens.csv"
            if not file.exists():
                token = secrets.token_urlsafe(24)
                _write_private(file, f"{token},admin,admin,system:masters\n".encode())
                _write_private(self._pki / f"{cluster}-accounts.key", pki.key_pem(pki.new_key()))
                _write_private(self.kubeconfig_of(cluster), self._kubeconfig({cluster: token}))
            tokens[cluster] = file.read_text().partition(",")[0]
        _write_private(self.folder / "kubeconfig", self._kubeconfig(tokens))

    def update_kubeconfigs(self) -> None:
        """Point them at the present ports, keeping what the user has changed in them."""
        for file in (self.folder / "kubeconfig", *map(self.kubeconfig_of, self.state.clusters)):
            _write_private(file, self.state.with_current_ports(file.read_text()).encode())

    def kubeconfig_of(self, cluster: str) -> Path:
        return self._pki / f"{cluster}.kubeconfig"

    def link_tools(self, programs: dict[str, Path]) -> None:
        """Gather what `env` puts on PATH, so that nothing else gets there with it."""
        tools = self.folder / "bin"
        shutil.rmtree(tools, ignore_errors=True)
        tools.mkdir()
        for tool in (self.programs / "kubectl", Path(sys.executable).with_name("kubefedctl")):
            if tool.exists():
                (tools / tool.name).symlink_to(tool)
        for name, program in programs.items():
            (tools / name).symlink_to(program)

    def commands(self) -> dict[str, list[str]]:
        commands = {"etcd": _command(self.programs / "etcd", self._etcd_flags())}
        for number, cluster in enumerate(self.state.clusters):
            programs = self.programs_by_version.get(self.state.version_of(cluster), self.programs)
            flags = self._server_flags(cluster, number)
            commands[api_server(cluster)] = _command(programs / "kube-apiserver", flags)
            flags = self._manager_flags(cluster)
            commands[controller_manager(cluster)] = _command(
                programs / "kube-controller-manager", flags
            )
        commands[CONTROLLER] = [
            *(sys.executable, "-m", "kubefed_py.cli.controller"),
            f"--kubeconfig={self.kubeconfig_of(HOST)}",
            # Alone, it would only wait out its own lease after a crash.
            "--leader-elect=false",
            "--enable-cleanup",
            "--enable-delivery",
            f"--kustomize={self.folder / 'bin' / 'kustomize'}",
            f"--helm={self.folder / 'bin' / 'helm'}",
            f"--healthz-addr=127.0.0.1:{self.state.ports['healthz']}",
            f"--metrics-addr=127.0.0.1:{self.state.ports['metrics']}",
        ]
        if self.state.node:
            kubeconfigs = [str(self.kubeconfig_of(cluster)) for cluster in self.state.clusters]
            commands[NODE] = [sys.executable, "-m", "kubefed_py.sandbox.node", *kubeconfigs]
        return commands

    def _etcd_flags(self) -> Json:
        client, peer = self.state.url("etcd"), self.state.url("etcd-peer")
        tls = {
            "cert-file": self._pki / "server.crt",
            "key-file": self._pki / "server.key",
            "trusted-ca-file": self._pki / "ca.crt",
            "client-cert-auth": "true",
        }
        return {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "quota-backend-bytes": 8 * 2**30,
            "unsafe-no-fsync": "true",
            "logger": "zap",
            "log-level": "warn",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        }

    def _server_flags(self, cluster: str, number: int) -> Json:
        client_ca = self._pki / "client-ca.crt"  # an older sandbox has none
        return {
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.state.ports[cluster],
            # Endpoints may not be on loopback, and no pod will look for the server.
            "endpoint-reconciler-type": "none",
            "etcd-servers": self.state.url("etcd"),
            "etcd-prefix": f"/{cluster}",
            # Counting every type's objects each minute is much of an idle server's work.
            "etcd-count-metric-poll-period": 0,
            "etcd-cafile": self._pki / "ca.crt",
            "etcd-certfile": self._pki / "server.crt",
            "etcd-keyfile": self._pki / "server.key",
            "tls-cert-file": self._pki / "server.crt",
            "tls-private-key-file": self._pki / "server.key",
            **({"client-ca-file": client_ca} if client_ca.exists() else {}),
            "authorization-mode": "RBAC",
            "token-auth-file": self._pki / f"{cluster}-tokens.csv",
            "service-account-issuer": f"https://{cluster}.sandbox.invalid",
            "service-account-key-file": self._pki / f"{cluster}-accounts.key",
            "service-account-signing-key-file": self._pki / f"{cluster}-accounts.key",
            "service-cluster-ip-range": f"10.{100 + number}.0.0/16",
            "allow-privileged": "true",
        }

    def _manager_flags(self, cluster: str) -> Json:
        signing_key = self._pki / "client-ca.key"  # an older sandbox has none
        signing = {
            "cluster-signing-cert-file": self._pki / "client-ca.crt",
            "cluster-signing-key-file": signing_key,
        }
        return {
            "kubeconfig": self.kubeconfig_of(cluster),
            "controllers": _KUBERNETES_CONTROLLERS,
            # By default, a new autoscaler does nothing for 15 s.
            "horizontal-pod-autoscaler-sync-period": "2s",
            **(signing if signing_key.exists() else {}),
            "leader-elect": "false",
            "secure-port": 0,
            "root-ca-file": self._pki / "ca.crt",
            "service-account-private-key-file": self._pki / f"{cluster}-accounts.key",
        }

    def _kubeconfig(self, tokens: dict[str, str]) -> bytes:
        authority = (self._pki / "ca.crt").read_bytes()
        trust = {"certificate-authority-data": base64.b64encode(authority).decode()}
        config: Json = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": next(iter(tokens)),
            "clusters": [
                {"name": n, "cluster": {"server": self.state.url(n), **trust}} for n in tokens
            ],
            "users": [{"name": n, "user": {"token": token}} for n, token in tokens.items()],
            "contexts": [{"name": n, "context": {"cluster": n, "user": n}} for n in tokens],
        }
        return json.dumps(config, indent=2).encode()


def _command(program: Path, flags: Json) -> list[str]:
    return [str(program), *(f"--{name}={value}" for name, value in flags.items())]


def _write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
