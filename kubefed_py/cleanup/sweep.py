"""One run of one policy in one cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kubefed_py.cleanup.cascade import CascadeGuard
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.host import HostLookup
from kubefed_py.cleanup.models import MemberRun
from kubefed_py.cleanup.pacing import Pacer
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.search import CandidateSearch, DeletionCandidate, SearchResult
from kubefed_py.cleanup.sources import ClusterObjectSource
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import NAMESPACES
from kubefed_py.kube.client import Client
from kubefed_py.kube.errors import ApiError, ConflictError, RequestError, is_transient
from kubefed_py.redact import publishable
from kubefed_py.telemetry import metrics
from kubefed_py.telemetry.logs import log


class HaltedError(KubeFedError):
    """The cluster is to be left alone until the next run."""


@dataclass
class CleanupSweep:
    """One attempt to find and delete a policy's candidates in one cluster."""

    policy: Policy
    before: MemberRun
    """What earlier tries of this run achieved. Their deletions count against the limit."""
    client: Callable[[], Client]
    """Returns the client for each request, or raises HaltedError, or RequestError in an outage."""
    lookup: HostLookup
    pacer: Pacer
    _found: SearchResult = field(default_factory=lambda: SearchResult(0))
    _deleted: int = 0
    _failed: int = 0
    _first_failure: str | None = None

    async def run(self) -> MemberRun:
        """Return the cluster's entry for the status. A failure is a state of it, not an error."""
        spec = self.policy.spec
        try:
            self.client()  # raises if the sweep may not begin
            source = ClusterObjectSource(self.client)
            protection = await self.lookup.protection(self.policy, source)
            rights = self.lookup.rights(self.policy)
            search = CandidateSearch(
                self.policy, source, protection, self.lookup.source, rights, self.pacer
            )
            self._found = await search.select(spec.max_deletions - self.before.deleted)
            # One at a time, so that the member's server stays free for propagation.
            for candidate in [] if spec.dry_run else self._found.candidates:
                await self._delete(candidate, search.guard)
        except HaltedError as error:
            return self._result("Skipped", str(error))
        except KubeFedError as error:
            self._count_error()
            retries = isinstance(error, RequestError) and is_transient(error)
            return self._result("Retrying" if retries else "Failed", str(error))
        state = "Failed" if self._failed else "Done"
        if self._found.is_over_limit:
            state = "OverLimit"
        return self._result(state, "dry run" if spec.dry_run else self._first_failure)

    async def _delete(self, candidate: DeletionCandidate, guard: CascadeGuard) -> None:
        """Delete the object if it is as it was listed, and count what came of that."""
        resource, key, preconditions, _ = candidate
        propagation = self.policy.spec.deletion_propagation_policy
        try:
            if resource == NAMESPACES:
                await guard.check_again(key.name)
            gone = await self.client().delete(
                resource, key, preconditions=preconditions, propagationPolicy=propagation
            )
        except PolicyEvaluationError as error:
            self._found.spare(resource, key, str(error))
            return
        except ConflictError:
            self._found.spare(resource, key, "it changed after it was listed")
            return
        except ApiError as error:
            if is_transient(error):
                raise
            self._failed += 1
            if not self._first_failure:
                self._first_failure = f"cannot delete {resource.kind} {key}: {error}"
            self._count_error()
            return
        if gone is not None:
            self._deleted += 1
            cluster, policy = self.before.name, self.policy.key
            metrics.CLEANUP_DELETED.labels(cluster, *policy, resource.kind).inc()
            log.info(
                "cleaned up",
                policy=str(policy),
                cluster=cluster,
                kind=resource.kind,
                object=str(key),
            )

    def _count_error(self) -> None:
        metrics.CLEANUP_ERRORS.labels(self.before.name, *self.policy.key).inc()

    def _result(self, state: str, cause: str | None) -> MemberRun:
        message = "; ".join(filter(None, (cause, *self._found.messages())))
        changes = {
            "state": state,
            "matched": self.before.deleted + self._found.matched,
            "deleted": self.before.deleted + self._deleted,
            "failed": self._failed,
            "spared": self._found.spared,
            "message": publishable(message) or None,
        }
        return self.before.model_copy(update=changes)
