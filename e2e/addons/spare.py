"""Installing in the spare cluster with the real `helm` and `kubectl`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from e2e.harness.cluster import Cluster
from e2e.harness.gitserver import write
from e2e.harness.helm import run_helm
from kubefed_py.api import names

# With one of these, an API server would dial a Service that has no pod behind it.
DIALLING = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_FILTER = f"""
import re, sys
for document in re.split(r"(?m)^---$", sys.stdin.read()):
    if not re.search(r"(?m)^kind: ({"|".join(DIALLING)})$", document):
        print("---", document, sep="\\n")
"""


def _harmless(text):
    objects = yaml.load_all(text, yaml.CSafeLoader)
    return [each for each in objects if each and each["kind"] not in DIALLING]


@dataclass
class Helm:
    """One release. A post-renderer takes out the `DIALLING` kinds."""

    cluster: Cluster
    kubeconfig: Path
    home: Path
    name: str
    namespace: str
    values: dict

    def __post_init__(self):
        command = {"command": sys.executable, "args": [str(self.home / "filter.py")]}
        plugin = {
            "apiVersion": "v1",
            "type": "postrenderer/v1",
            "name": "filter",
            "version": "1.0.0",
            "runtime": "subprocess",
            "runtimeConfig": {"platformCommand": [command]},
        }
        files = {"filter.py": _FILTER, "plugins/filter/plugin.yaml": plugin}
        write(self.home, {**files, "values.yaml": json.dumps(self.values)})

    async def apply(self, chart):
        given = (self.name, chart, "--post-renderer=filter", "-f", self.home / "values.yaml")
        rendered = await self._run("template", *given)
        assert not [kind for kind in DIALLING if f"\nkind: {kind}\n" in rendered]
        if self.name in (await self._run("list", "--short")).split():
            await self._run("upgrade", *given)
        else:
            is_new = self.namespace not in names.BUILT_IN_NAMESPACES
            await self._run("install", *given, f"--create-namespace={is_new}")

    async def remove(self):
        await self._run("uninstall", self.name)

    async def _run(self, *arguments):
        where = (f"--kubeconfig={self.kubeconfig}", f"--kube-context={self.cluster.name}")
        env = {"HOME": str(self.home), "HELM_PLUGINS": str(self.home / "plugins")}
        return (await run_helm(*arguments, "-n", self.namespace, *where, env=env)).out


@dataclass
class Kubectl:
    """A folder's manifests, less the `DIALLING` kinds, and then `extras`."""

    cluster: Cluster
    path: str
    extras: list
    applied: tuple = ()

    async def apply(self, folder):
        folder = folder / self.path
        if (folder / "kustomization.yaml").exists():
            text = (await self.cluster.kubectl("kustomize", folder)).out
        else:
            text = "\n---\n".join(file.read_text() for file in sorted(folder.glob("*.yaml")))
        self.applied = _harmless(text)
        await self._run(self.applied, "apply", "--server-side")
        if self.extras:
            await self.cluster.kubectl("wait", "crd", "--all", "--for=condition=Established")
            await self._run(self.extras, "apply", "--server-side")

    async def remove(self):
        await self._run([*self.extras, *self.applied], "delete")

    async def _run(self, objects, *arguments):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        await self.cluster.kubectl(*arguments, "-f-", stdin=listed)
