"""When a policy runs, and what its status says of that."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial

from kubefed_py.api.codes import Reason
from kubefed_py.api.conditions import Condition, new_condition
from kubefed_py.api.federated import READY, StatusCondition
from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.models import RUN_ANNOTATION, MemberRun, PolicyStatus
from kubefed_py.cleanup.policy import Policy, check_top_level
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, Key, dig, hash_of_spec, timestamp

UNFINISHED = ("Pending", "Retrying")
TROUBLED = ("Retrying", "OverLimit", "Failed")
"""The states of a cluster that make a policy not Ready."""


CHECK_FAILED = "CheckFailed"
OUTDATED_CRD = Condition(
    "OutdatedCRD",
    "the spec was stored under an older CRD, which drops misspelt fields; upgrade the CRDs with "
    "`kubefedctl init`, then delete the policy and create it again",
)


@dataclass(frozen=True)
class StoredPolicy:
    """A policy as the host stores it, valid or not, with its status."""

    key: Key
    uid: str
    generation: int
    spec_hash: int
    version: str
    created: str
    request: str | None
    status: PolicyStatus
    _policy: Callable[[], Policy | Condition] = field(compare=False)

    @classmethod
    def read(cls, obj: Json, known: "StoredPolicy | None" = None) -> "StoredPolicy":
        """Return `obj` as read. If `known` has the same spec, that is not parsed again."""
        metadata = obj["metadata"]
        key = Key.of(obj)
        uid, generation = metadata["uid"], metadata["generation"]
        spec_hash = hash_of_spec(obj)
        if known and (*known.identity, known.spec_hash) == (uid, generation, spec_hash):
            policy = known._policy
        else:
            policy = cache(partial(_read_policy, key, list(obj), obj.get("spec")))
        try:
            status = PolicyStatus.parse(obj.get("status") or {})
        except InvalidError:
            status = PolicyStatus()
        request = dig(metadata, "annotations", RUN_ANNOTATION) or ""
        request = request[:100] if request.startswith(f"{uid}/") else None
        version, created = metadata["resourceVersion"], metadata["creationTimestamp"]
        return cls(key, uid, generation, spec_hash, version, created, request, status, policy)

    @property
    def policy(self) -> Policy | Condition:
        """The valid policy, or why it is invalid.

        It is parsed on first use, so that a page of large policies does not hold up its watch.
        """
        return self._policy()

    @property
    def identity(self) -> tuple[str, int]:
        return self.uid, self.generation

    @property
    def observed_reason(self) -> str | None:
        """The reason of the Ready condition, or None if the status is of another generation."""
        if self.status.observed_generation != self.generation or not self.status.conditions:
            return None
        return self.status.conditions[0].reason

    @property
    def is_asked(self) -> bool:
        """Whether `cleanup run` has requested a run that is not yet handled."""
        return self.request not in (None, self.status.last_handled_request)

    def is_due(self, now: datetime) -> bool:
        """Whether a run should begin, by the schedule or on request."""
        if isinstance(self.policy, Condition) or self.policy.spec.suspend:
            return False
        return self.is_asked or self._next_tick(self.policy, self.status) <= now

    def begun(self, members: Iterable[str], now: datetime) -> PolicyStatus:
        """Return the status of a new run in these clusters.

        It starts from now, not from its tick, so missed ticks are not made up one by one.
        """
        old = self.status
        run = {
            "runs": old.runs + 1,
            "running_since": timestamp(now),
            "last_execution_time": old.running_since or old.last_execution_time,
        }
        entries = [MemberRun(name=name) for name in members]
        return self._summed_up(old.model_copy(update=run), entries, None, now)

    def reported(
        self, entries: Iterable[MemberRun], refusal: Condition | None, now: datetime
    ) -> PolicyStatus:
        """Return the status with these results, and with why the policy may not run, if so.

        What is unfinished never goes on under another spec, or once the policy is refused.
        """
        if refusal or self.status.observed_generation != self.generation:
            why = "the policy was refused" if refusal else "the policy was changed"
            skipped = {"state": "Skipped", "message": why}
            entries = [
                e.model_copy(update=skipped) if e.state in UNFINISHED else e for e in entries
            ]
        return self._summed_up(self.status, list(entries), refusal, now)

    def _summed_up(
        self,
        status: PolicyStatus,
        entries: list[MemberRun],
        refusal: Condition | None,
        now: datetime,
    ) -> PolicyStatus:
        """Return `status` with these entries, and the condition and times that follow."""
        policy = None if isinstance(self.policy, Condition) else self.policy
        is_suspended = policy is not None and policy.spec.suspend
        changes: Json = {
            "observed_generation": self.generation,
            "conditions": [self._ready_condition(entries, refusal, is_suspended, now)],
            "clusters": entries or None,
            "last_handled_request": self.request or status.last_handled_request,
            "next_execution_time": None,
        }
        if policy and not refusal and not is_suspended:
            changes["next_execution_time"] = timestamp(self._next_tick(policy, status))
        if status.running_since and all(each.state != "Pending" for each in entries):
            changes |= {"running_since": None, "last_execution_time": status.running_since}
        return status.model_copy(update=changes)

    def _next_tick(self, policy: Policy, status: PolicyStatus) -> datetime:
        last = status.running_since or status.last_execution_time or self.created
        return policy.schedule.after(datetime.fromisoformat(last))

    def _ready_condition(
        self, entries: list[MemberRun], refusal: Condition | None, is_suspended: bool, now: datetime
    ) -> StatusCondition:
        troubled = [f"{each.name} ({each.state})" for each in entries if each.state in TROUBLED]
        if refusal:
            is_ready, reason, message = False, refusal.reason, refusal.message
        elif is_suspended:
            is_ready, reason, message = True, "Suspended", None
        elif troubled:
            is_ready, reason, message = False, Reason.CHECK_CLUSTERS, f"check {some_of(troubled)}"
        else:
            is_ready, reason, message = True, "Scheduled", None
        stored = self.status.to_json()
        ready = new_condition(
            stored, READY, is_ready, reason, message, now=now, generation=self.generation
        )
        return StatusCondition.parse(ready)


def _read_policy(key: Key, fields: list[str], spec: object) -> Policy | Condition:
    try:
        check_top_level(fields)
        return Policy.read(key, spec)
    except InvalidError as error:
        return Condition("Invalid", str(error))
