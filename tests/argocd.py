"""Two ways to run our health check for Argo CD. Each returns an object's health and message."""

import json
import os
import re
import subprocess
from pathlib import Path

import yaml
from lupa.lua51 import LuaRuntime

from kubefed_py.sandbox import binaries

VERSION = "3.4.3"
_KIND = {"apiVersion": "types.kubefed.io/v1beta1", "kind": "FederatedDeployment"}
_PATCH = yaml.safe_load((Path(__file__).parents[1] / "config/argocd/argocd-cm.yaml").read_text())


def in_lua(obj):
    """The quick way. Argo CD has Lua 5.1, and leaves out most of its libraries."""
    [check] = yaml.safe_load(_PATCH["data"]["resource.customizations"]).values()
    lua = LuaRuntime()
    lua.execute("string, math, io, os = nil")
    lua.globals().obj = lua.table_from(obj, recursive=True)
    health = lua.execute(check["health.lua"])
    return health.status, health.message


async def own_evaluator(folder):
    """Return a function that asks Argo CD's command, which also picks the check by the kind."""
    programs = await binaries.fetch(f"argocd-{VERSION}", [f"argocd-cli=={VERSION}"], print)
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, **_PATCH}
    (folder / "config.json").write_text(json.dumps(config))
    command = [programs / "argocd", "admin", "settings", "resource-overrides", "health"]
    command += ["object.json", "--argocd-cm-path=config.json"]

    def evaluate(obj):
        (folder / "object.json").write_text(json.dumps(_KIND | obj))
        env = {"HOME": str(folder), "KUBECONFIG": os.devnull}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        answer = re.fullmatch(r"STATUS: (\w+)\nMESSAGE: (.*)\n", done.stdout, re.DOTALL)
        assert answer, done
        return answer.groups()

    return evaluate
