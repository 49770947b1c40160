"""When a policy runs, and what its status says of that."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from kubefed_py.api.codes import Reason
from kubefed_py.api.federated import READY, Condition
from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.models import RUN_ANNOTATION, MemberRun, PolicyStatus
from kubefed_py.cleanup.rules.policy import Policy, check_top_level
from kubefed_py.objects import Json, Key, dig, timestamp
from kubefed_py.rules.conditions import some_of
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.snapshot import Problem

UNFINISHED = ("Pending", "Retrying")
TROUBLED = ("Retrying", "OverLimit", "Failed")


class Refusal(NamedTuple):
    """Why a policy does not run."""

    reason: str
    message: str

    @classmethod
    def of_namespace(cls, problem: Problem, name: str) -> "Refusal":
        cure = f"it needs a FederatedNamespace named {name}, with a valid placement"
        return cls(problem.reason.value, f"namespace {name} allows no member; {cure}")


CHECK_FAILED = "CheckFailed"
OUTDATED_CRD = Refusal(
    "OutdatedCRD",
    "the spec was stored under an older CRD, which drops misspelt fields; upgrade the CRDs with "
    "`kubefedctl init`, then delete the policy and create it again",
)


@dataclass(frozen=True)
class Stored:
    key: Key
    uid: str
    generation: int
    version: str
    created: str
    request: str | None
    status: PolicyStatus
    _policy: Callable[[], Policy | Refusal] = field(compare=False)

    @classmethod
    def read(cls, obj: Json, known: "Stored | None" = None) -> "Stored":
        metadata, key = obj["metadata"], Key.of(obj)
        uid, generation = metadata["uid"], metadata["generation"]
        if known and known.identity == (uid, generation):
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
        return cls(key, uid, generation, version, created, request, status, policy)

    @property
    def policy(self) -> Policy | Refusal:
        """Read on first use, so that a page of large policies does not hold up its watch."""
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
        return self.request not in (None, self.status.last_handled_request)

    def is_due(self, now: datetime) -> bool:
        if isinstance(self.policy, Refusal) or self.policy.spec.suspend:
            return False
        return self.is_asked or self._next(self.policy, self.status) <= now

    def begun(self, members: Iterable[str], now: datetime) -> PolicyStatus:
        """A run starts from now, not from its tick, so missed ticks are not made up one by one."""
        old = self.status
        run = {
            "runs": old.runs + 1,
            "running_since": timestamp(now),
            "last_execution_time": old.running_since or old.last_execution_time,
        }
        entries = [MemberRun(name=name) for name in members]
        return self._summed_up(old.model_copy(update=run), entries, None, now)

    def reported(
        self, entries: Iterable[MemberRun], refusal: Refusal | None, now: datetime
    ) -> PolicyStatus:
        """What is unfinished never goes on under another spec, or once the policy is refused."""
        if refusal or self.status.observed_generation != self.generation:
            why = "the policy was refused" if refusal else "the policy was changed"
            skipped = {"state": "Skipped", "message": why}
            entries = [
                e.model_copy(update=skipped) if e.state in UNFINISHED else e for e in entries
            ]
        return self._summed_up(self.status, list(entries), refusal, now)

    def _summed_up(
        self, status: PolicyStatus, entries: list[MemberRun], refusal: Refusal | None, now: datetime
    ) -> PolicyStatus:
        policy = None if isinstance(self.policy, Refusal) else self.policy
        is_suspended = policy is not None and policy.spec.suspend
        changes: Json = {
            "observed_generation": self.generation,
            "conditions": [self._condition(entries, refusal, is_suspended, now)],
            "clusters": entries or None,
            "last_handled_request": self.request or status.last_handled_request,
            "next_execution_time": None,
        }
        if policy and not refusal and not is_suspended:
            changes["next_execution_time"] = timestamp(self._next(policy, status))
        if status.running_since and all(each.state != "Pending" for each in entries):
            changes |= {"running_since": None, "last_execution_time": status.running_since}
        return status.model_copy(update=changes)

    def _next(self, policy: Policy, status: PolicyStatus) -> datetime:
        last = status.running_since or status.last_execution_time or self.created
        return policy.schedule.after(datetime.fromisoformat(last))

    def _condition(
        self, entries: list[MemberRun], refusal: Refusal | None, is_suspended: bool, now: datetime
    ) -> Condition:
        troubled = [f"{each.name} ({each.state})" for each in entries if each.state in TROUBLED]
        if troubled and not refusal and not is_suspended:
            refusal = Refusal(Reason.CHECK_CLUSTERS.value, f"check {some_of(troubled)}")
        verdict, before = str(refusal is None), next(iter(self.status.conditions or []), None)
        since = before.last_transition_time if before and before.status == verdict else None
        return Condition(
            type=READY,
            status=verdict,
            reason=refusal.reason if refusal else "Suspended" if is_suspended else "Scheduled",
            message=publishable(refusal.message) if refusal else None,
            observed_generation=self.generation,
            last_transition_time=since or timestamp(now),
        )


def _read_policy(key: Key, fields: list[str], spec: object) -> Policy | Refusal:
    try:
        check_top_level(fields)
        return Policy.read(key, spec)
    except InvalidError as error:
        return Refusal("Invalid", str(error))
