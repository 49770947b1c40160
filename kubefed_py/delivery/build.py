"""Builds a folder with kustomize. It blocks, so the controller runs it in a process of its own."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.rules import masking, substitution
from kubefed_py.delivery.rules.substitution import Built
from kubefed_py.delivery.staging import Stage
from kubefed_py.delivery.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.manifests.reader import Manifests

LARGEST_BUILD = 32 * 2**20
MOST_OBJECTS = 5000


def build(tree: Tree, recipe: Recipe, variables: Mapping[str, str], kustomize: str) -> list[Built]:
    """Raises KubeFedError. `kustomize` is the program's full path."""
    variables = substitution.checked(variables)
    with tempfile.TemporaryDirectory() as scratch:
        stage = Stage(tree, Path(scratch))
        folder = stage.prepare(recipe)
        if folder is None:
            return []
        output = Path(scratch, "output")
        with output.open("wb") as file:
            # With no PATH it can start neither git nor a plugin.
            ended = subprocess.run(
                [kustomize, "build", folder], env={}, stdout=file, stderr=subprocess.PIPE
            )
        if ended.returncode < 0:
            raise KubeFedError("kustomize was killed; it may need too much memory or disk")
        if ended.returncode:
            raise InvalidError(_explain(tree, stage, ended.stderr.decode(errors="replace")))
        fits = output.stat().st_size <= LARGEST_BUILD
        texts = re.split(r"^---\n", output.read_text("utf-8"), flags=re.MULTILINE) if fits else []
    if not fits or len(texts) > MOST_OBJECTS:
        limits = f"{LARGEST_BUILD // 2**20} MiB or {MOST_OBJECTS} objects"
        raise InvalidError(f"the build makes over {limits}; split it")
    return [substitution.finish(text, variables, recipe.common_metadata) for text in texts if text]


def _explain(tree: Tree, stage: Stage, stderr: str) -> str:
    if "out of memory" in stderr or "cannot allocate memory" in stderr:
        return "kustomize needs too much memory; split the build"
    if re.search(r"^(fatal error|panic): ", stderr, flags=re.MULTILINE):
        stderr = "it crashed"  # the trace may hold any part of its input
    manifests = Manifests()
    for file in stage.manifests:
        manifests.add(tree.name(file), file.read_bytes())
    secrets = [value for each in manifests.documents for value in masking.secret_values(each.obj)]
    said = masking.without_quotations(stage.in_source_terms(stderr))
    message = f"kustomize: {masking.masked(said, [*secrets, *stage.secrets])}"
    # Our reader names the file and the line, which kustomize often cannot.
    complaints = manifests.errors or [w for w in manifests.warnings if "repeated" in w.message]
    return f"{masking.without_key(str(complaints[0]))} ({message})" if complaints else message
