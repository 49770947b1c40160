"""Taking one copy away, or letting go of it."""

from dataclasses import dataclass

from kubefed_py.kube.workqueue import Retry
from kubefed_py.members.attempts import Attempt
from kubefed_py.members.holdings import Holdings
from kubefed_py.members.writer import Writer
from kubefed_py.objects import Json, Key
from kubefed_py.rules import ownership
from kubefed_py.rules.observed import observe
from kubefed_py.rules.plan import Intent, Remove
from kubefed_py.rules.status import DONE


@dataclass(frozen=True)
class Remover:
    known: Holdings
    writer: Writer

    async def remove(self, key: Key, intent: Intent, attempt: Attempt) -> Retry | None:
        known = self.known
        if not isinstance(intent, Remove):
            self._settle(key, await self.writer.release(key, known.seen[key]), "copy released")
        elif not known.holds(key):
            # A watch may lag, so absence is confirmed by reading.
            self._settle(key, await self.writer.client.find(known.source.kind.target, key))
        elif known.awaits_gate(key, intent):
            known.place.ask_gate((known.source.kind.name, key))
            # A delete that the member refused keeps its backoff while the gate looks again.
            return Retry() if attempt.failed and not attempt.is_delayed else None
        else:
            try:
                await self._delete(key, intent.options or {})
            finally:
                attempt.expire_verdict()
        known.place.reconsider((known.source.kind.name, key))
        attempt.outcome = DONE
        return Retry() if known.stays(key) else None

    async def _delete(self, key: Key, options: Json) -> None:
        seen = self.known.seen[key]
        if await self.known.source.is_hosts_own(key, seen.uid):
            self._settle(key, await self.writer.release(key, seen), "copy released")
        else:
            self._settle(key, await self.writer.delete(key, seen, options), "copy removed")

    def _settle(self, key: Key, live: Json | None, deed: str | None = None) -> None:
        """Note what is left under the copy's name."""
        if deed:
            self.known.log.info(deed, object=str(key))
        if live is not None and ownership.is_ours(live):
            self.known.seen[key] = observe(live, None)
        elif self.known.holds(key):
            del self.known.seen[key]
