"""What a chart is told of each member, and which values each gets."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.selectors import Selector
from kubefed_py.delivery.helm.models import ValuesOverride
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, dig
from kubefed_py.plan.placement import Member, Placement


class ChartMember(NamedTuple):
    """All of a KubeFedCluster that a chart's output may depend on."""

    name: str
    labels: dict[str, str]
    kube_version: str | None
    api_versions: tuple[str, ...]

    @classmethod
    def read(cls, cluster: Json, _: "ChartMember | None" = None) -> "ChartMember":
        metadata = cluster["metadata"]
        served = tuple(map(sys.intern, dig(cluster, "status", "apiVersions") or ()))
        version = dig(cluster, "status", "kubernetesVersion") or None
        return cls(metadata["name"], metadata.get("labels") or {}, version, served)

    @property
    def is_probed(self) -> bool:
        """Whether its version and its APIs are known."""
        return bool(self.kube_version and self.api_versions)


def selected(members: Iterable[ChartMember], placement: PlacementSpec) -> list[ChartMember]:
    """Return the members that a placement takes, in name order."""
    takes = Placement.read(placement).takes
    found = (each for each in members if takes(Member(each.name, each.labels)))
    return sorted(found, key=lambda each: each.name)


def to_render(
    members: Iterable[ChartMember],
    placement: PlacementSpec,
    is_known: Callable[[ChartMember], bool] = lambda member: member.is_probed,
) -> tuple[list[ChartMember], list[str]]:
    """Return the selected members that a chart is rendered for, and a warning of the others."""
    found = selected(members, placement)
    unknown = [each.name for each in found if not is_known(each)]
    warnings = [f"not rendered for {some_of(unknown)} until it has been probed"] if unknown else []
    return list(filter(is_known, found)), warnings


def overrides_of(member: ChartMember, overrides: Sequence[ValuesOverride]) -> tuple[int, ...]:
    """Return the positions of the overrides that apply to a member, in the order of merging."""
    selecting = [
        position
        for position, each in enumerate(overrides)
        if each.cluster_selector
        and Selector.read(each.cluster_selector, "spec.overrides").matches(member.labels)
    ]
    naming = [at for at, each in enumerate(overrides) if each.cluster_name == member.name]
    return (*selecting, *naming)
