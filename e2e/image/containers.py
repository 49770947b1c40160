"""Running an image as a kubelet would, under bubblewrap, which needs no container engine."""

import asyncio
import json
import shutil
import stat
import tarfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from urllib.parse import urlsplit

import psutil

from e2e.harness.commands import run

_WHITEOUT = ".wh."
# Not by way of /var/run, which is an absolute link and would lead out of the image.
_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"


@dataclass
class Image:
    root: Path
    config: dict

    @classmethod
    def unpack(cls, archive, root):
        """Lay the layers of a saved image over each other in `root`."""
        with tarfile.open(archive) as saved:
            [manifest] = json.load(saved.extractfile("manifest.json"))
            config = json.load(saved.extractfile(manifest["Config"]))["config"]
            for name in manifest["Layers"]:
                with tarfile.open(fileobj=saved.extractfile(name)) as layer:
                    _extract(layer, root)
        return cls(root, config)

    def private_files(self, folder):
        """Return what only its owner may read or run. To bubblewrap, the pod's user owns all."""
        modes = {path: path.lstat().st_mode for path in (self.root / folder).rglob("*")}
        needed = stat.S_IROTH | stat.S_IXOTH
        return [path for path, mode in modes.items() if (mode >> 6) & needed & ~mode]


def _extract(layer, root):
    """The image is our own build, and has absolute links, so its files are trusted."""
    members = []
    for member in layer:
        path = root / member.name
        if not path.name.startswith(_WHITEOUT):
            members += [] if member.isdev() else [member]
        elif (gone := path.with_name(path.name.removeprefix(_WHITEOUT))).is_dir():
            shutil.rmtree(gone)
        else:
            gone.unlink(missing_ok=True)
    layer.extractall(root, members, filter="fully_trusted")


@dataclass
class Pod:
    """A pod's first container, on this machine's network, with empty volumes and its account."""

    image: Image
    name: str
    spec: dict
    folder: Path
    server: str

    @classmethod
    async def create(cls, image, host, namespace, spec, folder):
        asking = ("create", "token", spec["serviceAccountName"], "-n", namespace)
        (account := folder / "account").mkdir()
        (account / "token").write_text((await host.kubectl(*asking)).out.strip())
        (account / "ca.crt").write_bytes(host.connection.ca)
        (account / "namespace").write_text(namespace)
        (image.root / _ACCOUNT.lstrip("/")).mkdir(parents=True, exist_ok=True)
        pod = cls(image, folder.name, spec, folder, host.connection.server)
        for mount in pod.container.get("volumeMounts", []):
            (image.root / mount["mountPath"].lstrip("/")).mkdir(exist_ok=True)
        return pod

    @property
    def container(self):
        return self.spec["containers"][0]

    def log(self):
        return (self.folder / "log").read_text()

    async def run(self, *command, **options):
        """Run another command in a container like it, as a Job would."""
        return await run(*self._bubblewrap(), *command, **options)

    @asynccontextmanager
    async def started(self):
        """Start the container's own command. Yield bubblewrap, which exits as that does."""
        command = (*self._bubblewrap(), *self.container["command"], *self.container["args"])
        with (self.folder / "log").open("wb") as log:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=DEVNULL, stdout=log, stderr=log
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
            print(self.log())

    def _bubblewrap(self):
        user, group = self.image.config["User"].split(":")
        command = ["bwrap", "--unshare-user", "--uid", user, "--gid", group, "--cap-drop", "ALL"]
        command += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--chdir", "/"]
        command += ["--ro-bind", self.image.root, "/", "--proc", "/proc", "--dev", "/dev"]
        command += ["--ro-bind", self.folder / "account", _ACCOUNT, "--clearenv"]
        for mount in self.container.get("volumeMounts", []):
            command += ["--tmpfs", mount["mountPath"]]
        for name, value in self._environment().items():
            command += ["--setenv", name, value]
        return [*map(str, command), "--"]

    def _environment(self):
        fields, server = {"metadata.name": self.name}, urlsplit(self.server)
        env = dict(each.split("=", 1) for each in self.image.config["Env"])
        env |= {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": server.port}
        for each in self.container.get("env", []):
            source = each.get("valueFrom")
            env[each["name"]] = fields[source["fieldRef"]["fieldPath"]] if source else each["value"]
        return env


def first_process(bubblewrap):
    """Return the process that has the id 1 in a container, which a kubelet would signal."""
    [first] = psutil.Process(bubblewrap.pid).children()
    return first
