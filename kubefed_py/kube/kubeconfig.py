"""Kubeconfig files, found and merged as kubectl does it.

The library's loader merges them in another order, and leaves private keys in temporary files.
"""

import base64
import os
from collections import ChainMap
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

import yaml

from kubefed_py.kube.connection import Connection, CredentialsError, Issuer
from kubefed_py.kube.credentials import POD_ACCOUNT, IdToken, LoadedUser, Plugin, in_cluster
from kubefed_py.objects import Json, dig

_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_IN_CLUSTER = "in-cluster"
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Kubeconfig:
    """The clusters, users and contexts of one or more kubeconfig files, each by its name."""

    source: str
    current_context: str
    clusters: dict[str, Json] = field(repr=False)
    users: dict[str, Json] = field(repr=False)
    contexts: dict[str, Json]

    @classmethod
    def load(cls, path: Path | None = None) -> "Kubeconfig":
        """Read `path`, else the files in KUBECONFIG, else ~/.kube/config. The first entry wins."""
        paths = [path] if path else locations()
        source = os.pathsep.join(map(str, paths))
        if not (found := list(filter(None, map(_read, paths)))):
            raise CredentialsError(
                f"there is no kubeconfig at {source}; set KUBECONFIG or pass --kubeconfig"
            )
        current = next((each.current_context for each in found if each.current_context), "")
        merged = {name: dict(ChainMap(*map(attrgetter(name), found))) for name in _SECTIONS}
        return cls(source, current, **merged)

    @classmethod
    def load_or_pod(cls, path: Path | None = None, account: Path = POD_ACCOUNT) -> "Kubeconfig":
        """Like `load`, but a pod that is given no kubeconfig has one for its ServiceAccount."""
        is_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (account / "token").exists()
        # A file that is named but missing is a mistake, which must not lead to another cluster.
        if not is_pod or path or os.environ.get("KUBECONFIG") or locations()[0].exists():
            return cls.load(path)
        server, name = in_cluster(account).server, _IN_CLUSTER
        namespace = (account / "namespace").read_text().strip()
        return cls(
            "the pod's ServiceAccount",
            name,
            {name: {"server": server, "certificate-authority": str(account / "ca.crt")}},
            {name: {"tokenFile": str(account / "token")}},
            {name: {"cluster": name, "user": name, "namespace": namespace}},
        )

    @classmethod
    def parse(cls, text: bytes, source: str) -> "Kubeconfig":
        """Read a kubeconfig from bytes. `source` names it in errors."""
        document = _parse(text, source)
        sections = {section: _entries(source, document, section) for section in _SECTIONS}
        return cls(source, str(document.get("current-context") or ""), **sections)

    def context_name(self, name: str | None = None) -> str:
        """Return `name`, or the current context, having checked that it exists."""
        name = name or self.current_context
        if name not in self.contexts:
            problem = f"no context {name!r}" if name else "no current context"
            known = ", ".join(sorted(self.contexts)) or "none"
            raise CredentialsError(f"{self.source} has {problem}; its contexts are: {known}")
        return name

    def namespace(self, context: str | None = None) -> str:
        return str(self.contexts[self.context_name(context)].get("namespace") or "default")

    def entries(self, context: str | None = None) -> tuple[Json, Json]:
        """Return a context's cluster and user."""
        chosen = self.contexts[self.context_name(context)]
        cluster, user = str(chosen.get("cluster")), str(chosen.get("user"))
        return self.clusters.get(cluster, {}), self.users.get(user, {})

    async def connection(self, context: str | None = None, *, attended: bool = True) -> Connection:
        """Return a context's connection, with a first credential fetched.

        `attended` lets a plugin use the terminal.
        """
        connection = self.fixed_connection(context)
        try:
            issuer = _issuer(connection, *self.entries(context), attended=attended)
            issued = await issuer.issue() if issuer else None
            return replace(connection, issuer=issuer, issued=issued)
        except CredentialsError as error:
            raise CredentialsError(f"{self._where(context)}: no credentials: {error}") from None

    def fixed_connection(self, context: str | None = None) -> Connection:
        """Return a context's connection with only its static credentials. No plugin is run."""
        (cluster, user), where = self.entries(context), self._where(context)
        if not cluster.get("server"):
            raise CredentialsError(f"{where} has no cluster with a server; add one")
        if user.get("as"):
            raise CredentialsError(f"{where} impersonates a user, which is not supported")
        server = str(cluster["server"]).rstrip("/")
        return Connection(
            server if "://" in server else f"https://{server}",
            ca=_content(cluster, "certificate-authority", where),
            verify=cluster.get("insecure-skip-tls-verify") is not True,
            server_name=str(cluster.get("tls-server-name") or "") or None,
            proxy=cluster.get("proxy-url"),
            token=str(user.get("token") or "").strip() or None,
            certificate=_content(user, "client-certificate", where),
            key=_content(user, "client-key", where),
        )

    def _where(self, context: str | None) -> str:
        return f"{self.source}: context {self.context_name(context)!r}"


def locations() -> list[Path]:
    """Where a kubeconfig is looked for, when none is named."""
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return listed or [Path.home() / ".kube" / "config"]


def cluster_info(connection: Connection, cluster: Json) -> Json:
    """Return what a plugin is told of the cluster under `provideClusterInfo`."""
    extensions = cluster.get("extensions")
    info = {
        "server": connection.server,
        "tls-server-name": connection.server_name,
        "insecure-skip-tls-verify": not connection.verify,
        "certificate-authority-data": base64.b64encode(connection.ca or b"").decode(),
        "proxy-url": connection.proxy,
    }
    for each in extensions if isinstance(extensions, list) else []:
        if dig(each, "name") == _PLUGIN_EXTENSION:
            info["config"] = each.get("extension")
    return {name: value for name, value in info.items() if value}


def _issuer(connection: Connection, cluster: Json, user: Json, *, attended: bool) -> Issuer | None:
    """Return the source of a user's expiring credentials, or None if it has only static ones."""
    # As in kubectl, a token file beats a token, and a token or a certificate beats a plugin.
    if user.get("tokenFile"):
        return LoadedUser({"tokenFile": user["tokenFile"]})
    if user.get("exec"):
        if connection.token or connection.certificate:
            return None
        return Plugin.parse(user["exec"], cluster_info(connection, cluster), attended=attended)
    if dig(user, "auth-provider", "name") == "oidc":
        return IdToken(str(dig(user, "auth-provider", "config", "id-token") or "").strip())
    if user.get("auth-provider") or (user.get("username") and user.get("password")):
        return LoadedUser(user)
    return None


def _read(file: Path) -> Kubeconfig | None:
    """Return one file's entries, whose relative paths start at its folder. None if it is absent."""
    try:
        config = Kubeconfig.parse(file.read_bytes(), str(file))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CredentialsError(f"{file}: {error.strerror}") from None
    for entry in (*config.clusters.values(), *config.users.values()):
        _anchor_paths(entry, file.absolute().parent)
    return config


def _parse(text: bytes, file: str) -> Json:
    try:
        document = yaml.load(text, yaml.CSafeLoader) or {}
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own text quotes the line, which may be a credential.
        mark = getattr(error, "problem_mark", None)
        line = f":{mark.line + 1}" if mark else ""
        raise CredentialsError(f"{file}{line}: the kubeconfig is not valid YAML") from None
    if not isinstance(document, dict):
        raise CredentialsError(f"{file}: is not a kubeconfig")
    return document


def _entries(file: str, document: Json, section: str) -> dict[str, Json]:
    body = _SECTIONS[section]
    try:
        return {str(e["name"]): dict(e.get(body) or {}) for e in document.get(section) or []}
    except (KeyError, TypeError, ValueError):
        raise CredentialsError(f"{file}: {section} must be a list of name and {body}") from None


def _anchor_paths(entry: Json, folder: Path) -> None:
    """Make an entry's relative paths start at the kubeconfig's folder."""
    for name in FILE_FIELDS:
        if entry.get(name):
            entry[name] = str(folder / str(entry[name]))
    # A bare command is looked up in PATH.
    if os.sep in (command := str(dig(entry, "exec", "command"))):
        entry["exec"] = {**entry["exec"], "command": str(folder / command)}


def _content(entry: Json, name: str, where: str) -> bytes | None:
    """Return the bytes of `name-data`, or else of the file that `name` gives."""
    try:
        if data := entry.get(f"{name}-data"):
            return base64.b64decode("".join(str(data).split()), validate=True)
        return Path(entry[name]).read_bytes() if entry.get(name) else None
    except ValueError:
        raise CredentialsError(f"{where}: {name}-data is not base64") from None
    except OSError as error:
        raise CredentialsError(f"{where}: {name} {entry[name]}: {error.strerror}") from None
