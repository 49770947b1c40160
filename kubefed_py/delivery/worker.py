"""One build in a process of its own, which can be limited and killed, and holds up nothing."""

import json
import sys
from pathlib import Path

import orjson

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.kustomize.build import build
from kubefed_py.delivery.models import HELM_RELEASES, Recipe, RunReason
from kubefed_py.delivery.sops.decryptor import Decryptor
from kubefed_py.delivery.source.archive import unpack
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Json

REFUSED = 3
"""The exit code when the output is not a build, but says why there is none."""


def answer(request: Json) -> tuple[int, object]:
    """Build what the request says, and return the exit code and the output."""
    archive, reason = Path(request["archive"]), RunReason.ARTIFACT_FAILED
    root = archive.with_name("source")
    try:
        if archive.is_dir():  # a command's checkout
            root = archive
        else:
            unpack(archive, root)
        tree = Tree(root, filtered=request["filtered"])
        if request["kind"] == HELM_RELEASES.kind:
            from kubefed_py.delivery.helm import build as chart  # a folder's build need not load it

            reason = RunReason.BUILD_FAILED
            programs = request["helm"], request["kustomize"]
            return 0, chart.build(tree, chart.ChartRequest.read(request), *programs)
        recipe = Recipe.parse(request["recipe"])
        tree.folder(recipe.path)
        reason = RunReason.BUILD_FAILED
        decryptor = Decryptor(is_on=bool(request["identities"]), identities=request["identities"])
        return 0, build(tree, recipe, request["variables"], request["kustomize"], decryptor)
    except KubeFedError as error:
        # What is wrong with the source stays so. A full disk may not.
        message, is_permanent = str(error), isinstance(error, InvalidError)
    except OSError as error:
        message, is_permanent = f"the build cannot use its files: {error.strerror}", False
    except (MemoryError, RecursionError):
        message, is_permanent = "the source is too large, or nests too deeply; split it", True
    message = message.encode(errors="replace").decode()
    return REFUSED, {"reason": reason, "is_permanent": is_permanent, "message": message}


if __name__ == "__main__":
    code, output = answer(json.loads(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(orjson.dumps(output, default=tuple))
    sys.exit(code)
