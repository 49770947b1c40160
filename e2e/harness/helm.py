"""The real Helm, in both major versions."""

import json

from e2e.harness.commands import run
from kubefed_py.sandbox import binaries

VERSIONS = {3: "3.19.0", 4: binaries.HELM_VERSION}


async def run_helm(*arguments, major=4, **options):
    version = VERSIONS[major]
    folder = await binaries.fetch(f"helm-{version}", [f"kubernetes-helm=={version}"], print)
    return await run(folder / "helm", *arguments, **options)


def write_chart(folder, objects):
    """A chart that renders just these objects."""
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    text = "\n---\n".join(json.dumps(each, indent=1) for each in objects)
    (folder / "templates" / "all.yaml").write_text(text)
    return folder
