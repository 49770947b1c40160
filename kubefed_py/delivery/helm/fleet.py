"""What a chart is told of each member, and which values each gets."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kubefed_py.api.cluster import MemberValues
from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.selectors import Selector
from kubefed_py.delivery.helm.models import HelmReleaseSpec, ValuesOverride
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, dig, packed
from kubefed_py.plan import interpolation
from kubefed_py.plan.placement import Member, Placement
from kubefed_py.status import apis


class ChartMember(NamedTuple):
    """All of a KubeFedCluster that a chart's output may depend on."""

    name: str
    labels: dict[str, str]
    kube_version: str | None
    api_versions: tuple[str, ...]
    values: MemberValues = MemberValues()

    @classmethod
    def read(cls, cluster: Json, _: "ChartMember | None" = None) -> "ChartMember":
        metadata = cluster["metadata"]
        served = apis.shared(tuple(dig(cluster, "status", "apiVersions") or ()))
        version = dig(cluster, "status", "kubernetesVersion") or None
        labels = metadata.get("labels") or {}
        return cls(metadata["name"], labels, version, served, MemberValues.of(cluster))

    @property
    def planned(self) -> Member:
        """The member as a plan knows it."""
        return Member(self.name, self.labels, values=self.values)

    @property
    def is_probed(self) -> bool:
        """Whether its version and its APIs are known."""
        return bool(self.kube_version and self.api_versions)


class MemberInterest(NamedTuple):
    """What a FleetHelmRelease takes from members, so that no other change to one wakes it."""

    placement: Placement
    selectors: tuple[Selector, ...]
    """Those of its overrides."""
    reads_labels: bool
    """Whether its values may hold a member's labels."""
    value_keys: frozenset[str] | None = frozenset()
    """The keys of a member's values that it uses. None if `valuesFrom` may use any."""

    @classmethod
    def of(cls, spec: HelmReleaseSpec) -> "MemberInterest":
        """Raises InvalidError."""
        overrides = spec.overrides or []
        selectors = (each.cluster_selector for each in overrides if each.cluster_selector)
        text = packed([spec.values, *(each.values for each in overrides)])
        return cls(
            Placement.read(spec.placement),
            tuple(Selector.read(each, "spec.overrides") for each in selectors),
            bool(spec.values_from) or b"${cluster.labels" in text,
            None if spec.values_from else frozenset(interpolation.value_keys(text.decode())),
        )

    def view(self, member: ChartMember | None) -> object:
        """Return all of a member that can matter to the release."""
        if member is None or not self.placement.allows(member.planned):
            return None
        matches = [each.matches(member.labels) for each in self.selectors]
        used = [
            interpolation.variant(f"{interpolation.VALUE}{key}", member.planned)
            for key in self.value_keys or ()
        ]
        if self.value_keys is not None:
            member = member._replace(values=MemberValues())
        return matches, used, member if self.reads_labels else member._replace(labels={})


def unprobed(members: Sequence[ChartMember]) -> Iterator[str]:
    """Yield why the chart cannot be rendered for some of these members yet."""
    if silent := [each.name for each in members if not each.kube_version]:
        yield f"not rendered for {some_of(silent)} until it has been probed"
    if unlisted := [each.name for each in members if each.kube_version and not each.api_versions]:
        yield (
            f"not rendered for {some_of(unlisted)} until its KubeFedCluster has "
            "status.apiVersions; if the member is ready, run `kubefedctl init` to update that CRD"
        )


def unmatched(spec: HelmReleaseSpec, members: Sequence[ChartMember]) -> Iterator[str]:
    """Yield a warning for each part of the spec that finds no member, as after a typo."""
    known = {each.name for each in members}
    listed = spec.placement.clusters
    if unknown := sorted({each.name for each in listed or []} - known):
        yield f"spec.placement.clusters: no member is named {some_of(unknown)}"
    elif listed is None and not selected(members, spec.placement):
        yield "spec.placement.clusterSelector: matches no member"
    for position, each in enumerate(spec.overrides or []):
        if each.cluster_name and each.cluster_name not in known:
            yield f"spec.overrides[{position}]: no member is named {each.cluster_name}"


def selected(members: Iterable[ChartMember], placement: PlacementSpec) -> list[ChartMember]:
    """Return the members that a placement allows, in name order.

    With a `count`, that is all that may be chosen, so that every release can go to any of them.
    """
    allows = Placement.read(placement).allows
    found = (each for each in members if allows(each.planned))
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
