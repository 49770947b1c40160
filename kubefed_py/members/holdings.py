"""What is known of the copies of one type in one member, and whether each may be written."""

from collections.abc import Callable
from typing import Protocol

from kubefed_py.members.attempts import Attempts
from kubefed_py.members.source import Source
from kubefed_py.members.watch import CopyWatch
from kubefed_py.objects import Json, Key
from kubefed_py.rules.contents import CopyId
from kubefed_py.rules.observed import Observed, observe
from kubefed_py.rules.plan import Apply, Intent, Remove
from kubefed_py.rules.status import Outcome
from kubefed_py.telemetry.logs import log


class Place(Protocol):
    """The member that the copies live in."""

    name: str
    restriction: Outcome | None
    """Why nothing may be written."""

    def ask_gate(self, copy: CopyId) -> None: ...

    def reconsider(self, copy: CopyId) -> None: ...


class Holdings:
    def __init__(
        self,
        place: Place,
        source: Source,
        changed: Callable[[Key, Observed | None], None],
        health_changed: Callable[[], None],
    ) -> None:
        self.place, self.source = place, source
        self.watch = CopyWatch(self.observe, changed, health_changed)
        self.seen = self.watch.seen
        self.attempts = Attempts()
        self.log = log.bind(member=place.name, type=source.kind.name)

    def holds(self, key: Key) -> bool:
        seen = self.seen.get(key)
        return seen is not None and seen.ours

    def stays(self, key: Key) -> bool:
        """Whether the member holds our copy, and it is not already on its way out."""
        return self.holds(key) and not self.seen[key].terminating

    def is_sensitive(self, key: Key) -> bool:
        """Whether the copy may hold a secret value, whatever its kind."""
        owner = self.source.owner(key)
        return owner is None or owner.sensitive

    def intent(self, key: Key) -> Intent:
        return self.source.intent(key, self.place.name)

    def restriction(self, key: Key, intent: Intent) -> Outcome | None:
        return self.place.restriction or self.objection(key, intent)

    def objection(self, key: Key, intent: Intent) -> Outcome | None:
        return self.source.restriction(key, self.place.name, intent, self.seen.get(key))

    def awaits_gate(self, key: Key, intent: Intent) -> bool:
        if not (isinstance(intent, Remove) and self.stays(key)):
            return False
        attempt = self.attempts.on(key, intent)
        return not (attempt and attempt.may_remove) and not self.objection(key, intent)

    def observe(self, key: Key, live: Json, intent: Intent | None = None) -> Observed:
        intent = intent or self.intent(key)
        attempt = self.attempts.on(key, intent)
        return observe(
            live,
            intent.copy if isinstance(intent, Apply) else None,
            attempt.excused if attempt else frozenset(),
            keep_status=self.source.keeps_status,
        )
