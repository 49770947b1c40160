"""What a chart is told of each member, and which values each gets."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.selectors import Selector
from kubefed_py.delivery.helm.models import ValuesOverride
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
