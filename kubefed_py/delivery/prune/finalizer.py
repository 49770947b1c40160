"""What becomes of the delivered objects when their delivery is deleted."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery import results
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address
from kubefed_py.delivery.apply.writer import HostWriter
from kubefed_py.delivery.models import DeliverySpec, RunReason
from kubefed_py.delivery.prune import deletion
from kubefed_py.delivery.prune.pruner import AWAITING_OTHERS, Pruner, awaiting_builds
from kubefed_py.delivery.results import RunResult
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.state import DeliveryState
from kubefed_py.errors import some_of
from kubefed_py.kube.builtin import SERVICE_ACCOUNTS
from kubefed_py.objects import Key


@dataclass(frozen=True)
class Finalizer:
    """Prunes, or lets go of, all that a deleted delivery has delivered."""

    state: DeliveryState
    writer: HostWriter
    pruner: Pruner
    account: Key
    settings: Settings

    async def finalize(self) -> RunResult | None:
        """Return what the deletion waits for, or None once it may end. Raises StepError."""
        await self.state.recover_inventory()
        if not (listed := self.state.inventory):
            return None
        if await self.writer.host.client.find(SERVICE_ACCOUNTS, self.account) is None:
            gone = f"the ServiceAccount {self.account} is gone, so the delivered objects stay"
            self.pruner.warn(RunReason.PRUNE_FAILED, gone)
        elif self.state.lifecycle.prunes_on_deletion:
            return await self._await_dependants() or await self._prune_all(listed)
        else:
            await self.pruner.abandon(listed)
        return None

    async def _await_dependants(self) -> RunResult | None:
        others = [
            each
            for each in await self.writer.listings.deliveries()
            if self.settings.allows_cross_namespace
            or Key.of(each).namespace == self.writer.owner.namespace
        ]
        return deletion.awaiting_dependants(self.state.obj, others, datetime.now(UTC))

    async def _prune_all(self, listed: list[Address]) -> RunResult | None:
        now = datetime.now(UTC)
        timeout = self._timeout()
        owned = await self.writer.owned(listed)
        stale = {a: live for a, live in owned.items() if not ownership.is_terminating(live)}
        wanted = await self.pruner.wanted_by_others(stale)
        if wanted is None:
            return AWAITING_OTHERS
        is_early = deletion.seconds_since(self.state.obj, now) < timeout
        same_source = {key: each for key, each in wanted.items() if each.shares_source and is_early}
        candidates = await self.pruner.let_go(stale, (), prune=True)
        undecided, builds = awaiting_builds(candidates, same_source, overdue=False)
        moves = await self.pruner.moves((), candidates)
        left, pruned = await self.pruner.prune(candidates, (), moves, undecided=undecided)
        awaited: list[Address] = []
        if self.state.lifecycle.deletion_policy == "WaitForTermination":
            terminating = (a for a in owned if a not in stale)
            awaited += (a for a in terminating if deletion.seconds_since(owned[a], now) < timeout)
            awaited += candidates.keys() - left.keys()
        self.state.set_inventory([*left, *awaited, *moves])
        message = f"waiting until these are gone: {some_of(sorted(map(str, awaited)))}"
        termination = RunResult(RunReason.PROGRESSING, message) if awaited else None
        return results.joined(builds, pruned, termination)

    def _timeout(self) -> float:
        """Return the timeout in seconds, or 0 for an invalid spec: a deletion must still go on."""
        with suppress(InvalidError):
            return DeliverySpec.parse(self.state.obj["spec"]).timeout_seconds
        return 0
