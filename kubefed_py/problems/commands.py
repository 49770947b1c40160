"""The command lines that problems suggest."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from kubefed_py.api import names
from kubefed_py.problems.view import Ref


@dataclass(frozen=True)
class CommandLines:
    """Builds commands that can be pasted into a shell, and that reach the caller's host."""

    system_namespace: str = names.SYSTEM_NAMESPACE
    flags: Sequence[str] = ()
    """The caller's `--kubeconfig` and `--context`, which both programs take."""

    def kubefedctl(self, *words: str) -> str:
        is_usual = self.system_namespace == names.SYSTEM_NAMESPACE
        home = () if is_usual else ("--kubefed-namespace", self.system_namespace)
        return shlex.join(["kubefedctl", *words, *home, *self.flags])

    def kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *words, *self.flags])


def target(ref: Ref) -> list[str]:
    """Return the arguments by which both programs name an object."""
    resource, key = ref
    is_unique = resource.group not in names.TYPES_GROUPS[1:]
    kind = resource.kind.lower() if is_unique else resource.name
    return [f"{kind}/{key.name}", *(("-n", key.namespace) if key.namespace else ())]
