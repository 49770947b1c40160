"""One member: probed for as long as it is joined, and served while it is ready."""

import asyncio
import itertools
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kubefed_py.api import names
from kubefed_py.api.codes import ClusterReason, Code
from kubefed_py.api.model import seconds
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.errors import ApiError, InvalidReplyError, RequestError, is_transient
from kubefed_py.kube.tasks import Tasks
from kubefed_py.members.apis import follow_apis
from kubefed_py.members.host import DesiredState, HostView
from kubefed_py.members.nodes import survey
from kubefed_py.members.probe import probe, settle_stamp
from kubefed_py.members.reconciler import CopyReconciler
from kubefed_py.members.session import FleetLimits, Session
from kubefed_py.members.unwatched import Listed
from kubefed_py.plan.intents import Intent, Remove
from kubefed_py.status import stamps
from kubefed_py.status.apis import ServedApis
from kubefed_py.status.cluster import Probe, ProbeHistory, Topology
from kubefed_py.status.outcome import NOT_SYNCED, Outcome
from kubefed_py.status.stamps import Stamp
from kubefed_py.telemetry.logs import log

_PROBES_PER_VERSION = 6
_CRASHED = Probe(ClusterReason.NOT_READY, "an internal error; see the controller's log")


@dataclass(eq=False)
class MemberCluster:
    """A joined member, with the verdict of its probes, and a session while it is ready."""

    name: str
    access: Connection | Probe
    """How to reach it, or why we cannot try. When that changes, this object is replaced."""
    host: HostView
    types: Mapping[str, DesiredState]
    limits: FleetLimits
    readiness: ProbeHistory = field(default_factory=ProbeHistory)
    since: float = field(default_factory=time.monotonic)
    """When it became ready, or stopped being so."""
    session: Session | None = None
    stamp: Stamp | None = None
    stamp_refusal: str | None = None
    """Why it has no stamp. It is written to all the same."""
    topology: Topology | None = None
    """None until its nodes have been listed."""
    apis: ServedApis | None = None
    """None until its discovery has been read."""
    _invalid_nodes: str | None = None

    def __post_init__(self) -> None:
        self._tasks = Tasks(self._crashed)

    @property
    def health(self) -> Probe | None:
        """The verdict to publish. A member that passes probes is no use if it cannot be watched."""
        verdict = self.readiness.verdict
        cause = self.session and (self.session.watch_failure or self._invalid_nodes)
        if verdict and cause:
            return replace(verdict, reason=ClusterReason.NOT_READY, message=cause)
        return verdict

    @property
    def restriction(self) -> Outcome | None:
        """Why nothing is written to it."""
        ours = Stamp(self.host.identity, self.name)
        return stamps.restriction(
            ours, self.stamp, paused=self.host.is_paused(self.name), joined=self.host.joined
        )

    def is_starting(self, type_name: str) -> bool:
        """Whether we have yet to learn what it holds of this type, or that it cannot say."""
        if copies := self.copies(type_name):
            cache = copies.cache
            return not (cache.synced.is_set() or cache.error or copies.is_presumed_empty)
        if self.session and (listed := self.session.unwatched.listed(type_name)):
            return listed is Listed.NOT_YET
        return self.readiness.verdict is None or self.readiness.verdict.ready

    def is_empty(self, type_name: str) -> bool:
        """Whether a list found no copy of this type, and no watch has said more since."""
        return self.session is not None and self.session.is_empty(type_name)

    def refuses(self, type_name: str) -> bool:
        """Whether it is known not to serve this type, or not to let us watch it."""
        if copies := self.copies(type_name):
            return copies.cache.error is not None
        return bool(self.session and self.session.unwatched.listed(type_name) is Listed.NOT_SERVED)

    def copies(self, type_name: str) -> CopyReconciler | None:
        """Return its copies of one type, or None unless it is ready and the type is watched."""
        return self.session.copies.get(type_name) if self.session else None

    def outcome_while_away(self, intent: Intent) -> Outcome:
        """Return the outcome of any intent while no reconciler runs for its type."""
        verdict = self.readiness.verdict
        if verdict is None or verdict.ready:
            return NOT_SYNCED
        message = f"is not ready: {verdict.message}"
        if isinstance(intent, Remove):
            message += "; its copy is deleted when it returns, or left there if it is unjoined"
        return Outcome(Code.CLUSTER_NOT_READY, message)

    def refresh(self) -> None:
        """Act on a pause, a resumption or a change of the host's identity."""
        if self.session:
            self.session.restrict(self.restriction)
        self.host.cluster_changed(self.name)

    async def run(self) -> None:
        """Probe and serve the member. No failure in that reaches the others, or the process."""
        if isinstance(self.access, Probe):
            self._judge(self.access, None)
            return
        while True:
            await self.limits.openings.wait()
            try:
                await self._serve(self.access)
            except CredentialsError as error:
                self._judge(Probe(ClusterReason.CONFIG_MALFORMED, str(error)), None)
                return
            except Exception as error:
                self._crashed(error)
            await asyncio.sleep(seconds(self.host.config.cluster_health_check.period))

    def end_session(self) -> None:
        self._tasks.cancel()
        self._invalid_nodes = None
        if self.session:
            self.session.close()
            self.host.session_ended(self.session)
            self.session = None

    async def _serve(self, connection: Connection) -> None:
        check = self.host.config.cluster_health_check
        async with Client(connection, names.FIELD_MANAGER) as client:
            try:
                for number in itertools.count(random.randrange(_PROBES_PER_VERSION)):
                    await self.limits.turns.take()
                    period = seconds(check.period) * random.uniform(0.9, 1.1)
                    next_probe = asyncio.get_running_loop().time() + period
                    known = self.readiness.version if number % _PROBES_PER_VERSION else None
                    self._judge(await self._examine(client, seconds(check.timeout), known), client)
                    await asyncio.sleep(next_probe - asyncio.get_running_loop().time())
            finally:
                self.end_session()

    def _crashed(self, error: BaseException) -> None:
        """Make the member not ready at once. Its next good probes start a new session."""
        log.error("unexpected error; will retry", member=self.name, exc_info=error)
        self.readiness = ProbeHistory()
        self._judge(_CRASHED, None)

    async def _examine(self, client: Client, timeout: float, version: str | None) -> Probe:
        """Probe the member and read its stamp, which shows if another host has claimed it."""
        result = await probe(client, timeout, version)
        if not result.ready:
            return result
        key = stamps.stamp_key(self.host.config.scope, self.host.system_namespace)
        # A claim during a pause is how a restored host is checked before it writes any copy.
        allowed = self.host.is_claiming(self.name) or not self.host.is_paused(self.name)
        may_write = self.host.identity and allowed
        ours = Stamp(self.host.identity, self.name) if may_write else None
        try:
            async with asyncio.timeout(timeout):
                self.stamp = await settle_stamp(client, key, ours, self._may_replace)
            self.stamp_refusal = None
        except (RequestError, TimeoutError) as error:
            if not isinstance(error, ApiError) or is_transient(error):
                cause = f": {error}" if isinstance(error, InvalidReplyError) else ""
                message = f"cannot read ConfigMap {key}{cause}"
                return replace(result, reason=ClusterReason.NOT_READY, message=message)
            self.stamp_refusal = f"cannot keep ConfigMap {key} (HTTP {error.code})"
        return result

    def _surveyed(self, topology: Topology | None, invalid: str | None) -> None:
        self.topology, self._invalid_nodes = topology or self.topology, invalid
        self.host.cluster_changed(self.name)

    def _discovered(self, apis: ServedApis) -> None:
        self.apis = apis
        self.host.cluster_changed(self.name)

    def _may_replace(self, found: Stamp) -> bool:
        # A name that its host no longer uses has no claim on the cluster.
        abandoned = found.host == self.host.identity and found.member not in self.host.joined
        return abandoned or self.host.is_claiming(self.name)

    def _judge(self, result: Probe, client: Client | None) -> None:
        """Take a probe's result, and start or end the session if that changes readiness."""
        before = self.readiness.verdict
        self.readiness = self.readiness.after(result, self.host.config.cluster_health_check)
        verdict = self.readiness.verdict
        assert verdict is not None
        if before is None or (before.ready, before.is_our_fault) != (
            verdict.ready,
            verdict.is_our_fault,
        ):
            self.since = time.monotonic()
        if not verdict.ready and verdict != before:
            self.end_session()
            for desired in self.types.values():
                desired.member_changed(self.name)
        elif verdict.ready and client and self.session is None:
            # Nothing known from before an outage is trusted: the member may have been rebuilt.
            self.session = Session(self.name, client, self.host, self.limits, self._tasks)
            self.host.session_started(self.session)
            for desired in self.types.values():
                self.session.attach(desired)
            if self.host.shard.is_first:
                self._tasks.start(survey(client, self._surveyed))
                self._tasks.start(follow_apis(client, self.session.crd_written, self._discovered))
        self.refresh()
