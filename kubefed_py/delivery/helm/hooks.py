"""A chart's hooks: which of them a member's release has, and their place in the order.

A Job or a Pod *runs*, and later steps wait for its end. Any other hook only has to exist.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from kubefed_py.api import names
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.built import Built, OrderStep, describe
from kubefed_py.delivery.helm.merging import Identity, identity_of
from kubefed_py.delivery.helm.output import Manifest
from kubefed_py.delivery.helm.releases import ChartRelease
from kubefed_py.delivery.helm.values import merged
from kubefed_py.features.dependencies.order import LONGEST_CHAIN
from kubefed_py.federate import hooks
from kubefed_py.objects import Json, dig, group_of

STAMP_ANNOTATION = "fleet.kubefed.io/release"
STAMP_VARIABLE = "KUBEFED_RELEASE"
_WEIGHT = "helm.sh/hook-weight"
_DELETE_POLICY = "helm.sh/hook-delete-policy"
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_PRE = {hooks.PRE_INSTALL, hooks.PRE_UPGRADE}
_POST = {hooks.POST_INSTALL, hooks.POST_UPGRADE}
_AT_INSTALL = {hooks.PRE_INSTALL, hooks.POST_INSTALL}
_AT_UPGRADE = {hooks.PRE_UPGRADE, hooks.POST_UPGRADE}
_LONGEST_JOB_NAME = 63
# What Helm 3's --wait covers. A custom resource or an APIService may need a post-hook to be well.
_AWAITED = {
    "": {"Pod", "PersistentVolumeClaim", "Service", "ReplicationController"},
    "apps": {"Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"},
    "batch": {"Job"},
    "apiextensions.k8s.io": {"CustomResourceDefinition"},
}


class HookPhase(IntEnum):
    """The parts of an install or an upgrade, in order."""

    CRDS = 0
    PRE = 1
    CHART = 2
    POST = 3


class Position(NamedTuple):
    """An object's place in the order. Those with equal positions go together."""

    phase: HookPhase
    weight: int = 0
    run: tuple[str, ...] = ()
    """The name and kind of a hook that runs. It follows the other hooks of its weight."""


def runs(obj: Json) -> bool:
    """Whether the object is a hook whose end Helm would wait for."""
    is_finite = (group_of(obj), obj["kind"]) in (("batch", "Job"), ("", "Pod"))
    return is_finite and bool(hooks.listed(obj))


def of_release(
    manifests: Sequence[Manifest], release: ChartRelease
) -> list[tuple[Manifest, Position]]:
    """Return what a member with this release gets of a render. Raises InvalidError."""
    placed = [(each, Position(HookPhase.CRDS)) for each in manifests if each.is_in_crds]
    templates = [each for each in manifests if not each.is_in_crds]
    placed += [
        (each, Position(HookPhase.CHART)) for each in templates if not hooks.listed(each.obj)
    ]
    known = {identity_of(each.obj): at for at, (each, _) in enumerate(placed)}
    before = {identity_of(each.obj) for each in templates if hooks.listed(each.obj) & _PRE}
    for hook in templates:
        identity = identity_of(hook.obj)
        for phase in _phases(hook.obj, release):
            position = Position(phase, _weight(hook.obj))
            if runs(hook.obj):
                obj = _stamped(hook, release)
                # One federated object has one place in the order, for all members.
                if phase is HookPhase.POST and identity in before:
                    obj["metadata"]["name"] = _post_name(obj["metadata"]["name"])
                run = (hook.obj["metadata"]["name"], obj["kind"])
                placed.append((hook._replace(obj=obj), position._replace(run=run)))
            elif identity in known:
                first, other = placed[known[identity]]
                placed[known[identity]] = first, min(position, other)
            else:
                known[identity] = len(placed)
                placed.append((hook, position))
    return placed


@dataclass
class HookOrder:
    """One order for the whole fleet. An object has the earliest position that any member needs."""

    waits: bool
    """Whether post-hooks wait for healthy workloads, as with `helm install --wait`."""
    _positions: dict[Identity, Position] = field(default_factory=dict)

    def add(self, placed: Sequence[tuple[Manifest, Position]]) -> list[Manifest]:
        """Note the objects' positions, and return the objects."""
        for each, position in placed:
            identity = identity_of(each.obj)
            self._positions[identity] = min(position, self._positions.get(identity, position))
        return [each for each, _ in placed]

    def steps(self, build: list[Built], batch: str) -> list[Built]:
        """Return the objects with their steps, if any is a hook. Raises InvalidError."""
        numbers = {each: at for at, each in enumerate(sorted(set(self._positions.values())))}
        if not any(each.phase in (HookPhase.PRE, HookPhase.POST) for each in numbers):
            return build
        if len(numbers) > LONGEST_CHAIN + 1:
            raise InvalidError(
                f"the chart's hooks make a chain of over {LONGEST_CHAIN} steps; turn some off"
            )

        def step(obj: Json) -> OrderStep | None:
            group, kind, _ = identity = identity_of(obj)
            # Hooks need their Namespace, and a federated object has an order of its own.
            if (group, kind) == ("", "Namespace") or group == names.TYPES_GROUP:
                return None
            is_covered = kind in _AWAITED.get(group, ()) and (self.waits or kind == CRDS.kind)
            is_awaited = runs(obj) if hooks.listed(obj) else is_covered
            return OrderStep(numbers[self._positions[identity]], is_awaited, batch)

        return [each._replace(step=step(each.obj)) for each in build]


def _phases(obj: Json, release: ChartRelease) -> list[HookPhase]:
    """Return when a release has the object as a hook."""
    events = _AT_UPGRADE if release.is_upgrade else _AT_INSTALL
    # Helm leaves what an install hook made, such as a Secret, and the chart goes on using it.
    if not runs(obj) and "hook-succeeded" not in hooks.listed(obj, _DELETE_POLICY):
        events = events | _AT_INSTALL
    due = hooks.listed(obj) & events
    return [phase for phase, its in ((HookPhase.PRE, _PRE), (HookPhase.POST, _POST)) if due & its]


def _weight(obj: Json) -> int:
    """Return a hook's weight. As in Helm, what is no integer counts as 0."""
    given = str(dig(obj, "metadata", "annotations", _WEIGHT))
    return int(given) if _INTEGER.fullmatch(given) else 0


def _stamped(hook: Manifest, release: ChartRelease) -> Json:
    """Return a Job or a Pod with the release in an immutable field, so that each one reruns it."""
    obj = merged(hook.obj, {"metadata": {"annotations": {names.RECREATE_ANNOTATION: "true"}}})
    if obj["kind"] == "Job":
        template = {"metadata": {"annotations": {STAMP_ANNOTATION: release.stamp}}}
        return merged(obj, {"spec": {"template": template}})
    # A Pod's annotations can be changed in place.
    match dig(obj, "spec", "containers"):
        case [dict() as first, *others] if isinstance(first.get("env"), list | None):
            env = [*(first.get("env") or []), {"name": STAMP_VARIABLE, "value": release.stamp}]
            return merged(obj, {"spec": {"containers": [first | {"env": env}, *others]}})
    problem = "spec.containers: must list a container, in which env is a list"
    raise InvalidError(f"{hook.file}: {describe(obj)}: {problem}")


def _post_name(name: str) -> str:
    if len(whole := f"{name}-post") <= _LONGEST_JOB_NAME:
        return whole
    return f"{name[:50]}-{hashlib.sha256(name.encode()).hexdigest()[:7]}-post"
