"""Builds a folder with kustomize. It blocks, so the controller runs it in a process of its own."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.kustomize import quotations
from kubefed_py.delivery.kustomize.workspace import Workspace
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.postbuild import substitution
from kubefed_py.delivery.sops.decryptor import Decryptor
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.fields.schema import Schema
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Resource
from kubefed_py.redact import masked, secret_values

LARGEST_BUILD = 32 * 2**20
MOST_OBJECTS = 5000


def build(
    tree: Tree,
    recipe: Recipe,
    variables: Mapping[str, str] | None,
    kustomize: str,
    decryptor: Decryptor | None = None,
) -> list[Built]:
    """Return the objects, with substituted values still as strings. Raises KubeFedError.

    `variables` is None without a postBuild. `kustomize` is the program's full path.
    """
    substitution.check_names(variables or ())
    decryptor = decryptor or Decryptor()
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(tree, Path(scratch), decryptor)
        folder = workspace.prepare(recipe)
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
            raise InvalidError(_explain(tree, workspace, ended.stderr.decode(errors="replace")))
        fits = output.stat().st_size <= LARGEST_BUILD
        texts = re.split(r"^---\n", output.read_text("utf-8"), flags=re.MULTILINE) if fits else []
    if not fits or len(texts) > MOST_OBJECTS:
        limits = f"{LARGEST_BUILD // 2**20} MiB or {MOST_OBJECTS} objects"
        raise InvalidError(f"the build makes over {limits}; split it")
    common = recipe.common_metadata
    built = substitution.finish(filter(None, texts), variables, common, may_be_encrypted=True)
    return decryptor.finish(built, substitutes=variables is not None)


@lru_cache(maxsize=128)
def built_in_schema(resource: Resource) -> Schema | None:
    """Return the schema of one of Kubernetes' own kinds."""
    from kubefed_py.kube.models import openapi  # slow to import, and most builds never ask

    document = openapi(resource.api_version, resource.kind)
    return Schema.find(document, resource) if document else None


def _explain(tree: Tree, workspace: Workspace, stderr: str) -> str:
    """Return kustomize's error in the source's terms, and without secret values."""
    if "out of memory" in stderr or "cannot allocate memory" in stderr:
        return "kustomize needs too much memory; split the build"
    if re.search(r"^(fatal error|panic): ", stderr, flags=re.MULTILINE):
        stderr = "it crashed"  # the trace may hold any part of its input
    manifests = Manifests()
    for file in workspace.manifests:
        manifests.add(tree.name(file), file.read_bytes())
    secrets = [value for each in manifests.documents for value in secret_values(each.obj)]
    said = quotations.without_quotations(workspace.in_source_terms(stderr))
    message = f"kustomize: {masked(said, [*secrets, *workspace.secrets])}"
    # Our reader names the file and the line, which kustomize often cannot.
    complaints = manifests.errors or [each for each in manifests.warnings if each.without_key]
    if not complaints:
        return message
    first = complaints[0]
    return f"{first.place}: {first.without_key or first.message} ({message})"
