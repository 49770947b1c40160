"""A valid `spec.rollout`: the waves, and who belongs to each."""

from collections.abc import Collection
from dataclasses import dataclass

from kubefed_py.api.model import seconds
from kubefed_py.api.rollout import LAST_WAVE, RolloutSpec
from kubefed_py.api.selectors import Selector
from kubefed_py.plan.placement import Member

_DEADLINE = "10m"
_NO_SOAK = "0s"


@dataclass(frozen=True, slots=True)
class Wave:
    """One wave of `spec.rollout`, with its defaults filled in."""

    name: str
    selector: Selector
    max_concurrent: int | str | None = None
    soak: str = _NO_SOAK
    is_manual: bool = False

    def slots(self, size: int) -> int:
        """Return how many members may be in progress. A percentage rounds down, but not to 0."""
        if isinstance(self.max_concurrent, str):
            return max(1, size * int(self.max_concurrent.rstrip("%")) // 100)
        return self.max_concurrent or size


@dataclass(frozen=True, slots=True)
class Strategy:
    """The waves in order, ending with one for all other members, and the progress deadline."""

    waves: tuple[Wave, ...]
    deadline: str

    @classmethod
    def read(cls, spec: RolloutSpec) -> "Strategy":
        waves: dict[str, Wave] = {}
        for index, given in enumerate(spec.waves or []):
            where = f"spec.rollout.waves[{index}]"
            waves[given.name] = Wave(
                given.name,
                Selector.read(given.cluster_selector, f"{where}.clusterSelector"),
                given.max_concurrent,
                given.soak or _NO_SOAK,
                is_manual=given.approval == "Manual",
            )
        rest = Wave(LAST_WAVE, Selector(()))
        return cls((*waves.values(), rest), spec.progress_deadline or _DEADLINE)

    def wave_of(self, member: Member) -> Wave:
        return next(wave for wave in self.waves if wave.selector.matches(member.labels))

    def canary_of(self, wave: Wave) -> Wave:
        """Return the part of a later wave that goes first with what no earlier wave has run."""
        soaks = (each.soak for each in self.waves[: self.waves.index(wave)])
        return Wave(f"{wave.name}/canary", wave.selector, 1, max(soaks, key=seconds))

    def warning(self, members: Collection[Member]) -> str | None:
        """Return what to say if the first wave takes no member, which is often a mistake."""
        first = self.waves[0]
        if not members or any(first.selector.matches(each.labels) for each in members):
            return None
        return f"wave {first.name} selects no member, so the next member is the canary"
