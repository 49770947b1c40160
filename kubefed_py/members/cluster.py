"""One member: probed for as long as it is joined, and served while it is ready."""

import asyncio
import random
import time
from dataclasses import dataclass, field, replace

from kubefed_py.api import names
from kubefed_py.api.codes import ClusterReason, Code
from kubefed_py.api.model import seconds
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection, CredentialsError
from kubefed_py.kube.errors import ApiError, InvalidReplyError, RequestError
from kubefed_py.kube.ratelimit import TokenBucket
from kubefed_py.kube.tasks import Tasks
from kubefed_py.members.copies import Copies
from kubefed_py.members.hostview import HostView
from kubefed_py.members.nodes import survey
from kubefed_py.members.probe import probe
from kubefed_py.members.session import Session
from kubefed_py.members.source import Sources
from kubefed_py.members.stamp import settle_stamp
from kubefed_py.objects import Key
from kubefed_py.rules import stamps
from kubefed_py.rules.plan import Intent, Remove
from kubefed_py.rules.readiness import Probe, Readiness
from kubefed_py.rules.stamps import Stamp
from kubefed_py.rules.status import UNHEARD, Outcome
from kubefed_py.rules.topology import Topology
from kubefed_py.telemetry.logs import log

_CRASHED = Probe(ClusterReason.NOT_READY, "an internal error; see the controller's log")


@dataclass(eq=False)
class Cluster:
    name: str
    access: Connection | Probe
    """How to reach it, or why we cannot try. When that changes, this object is replaced."""
    host: HostView
    sources: Sources
    openings: TokenBucket
    """Paces the whole fleet's first probes and lists."""
    readiness: Readiness = field(default_factory=Readiness)
    since: float = field(default_factory=time.monotonic)
    """When it became ready, or stopped being so."""
    session: Session | None = None
    stamp: Stamp | None = None
    stamp_refusal: str | None = None
    """Why it has no stamp. It is written to all the same."""
    topology: Topology | None = None
    """None until its nodes have been listed."""
    _invalid_nodes: str | None = None

    def __post_init__(self) -> None:
        self._tasks = Tasks(self._crashed)

    @property
    def health(self) -> Probe | None:
        """The verdict to publish. A member that passes probes is no use if it cannot be watched."""
        verdict = self.readiness.verdict
        if verdict and self.session and (cause := self.session.blindness or self._invalid_nodes):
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
            return not copies.watch.synced.is_set() and copies.watch.error is None
        return self.readiness.verdict is None or self.readiness.verdict.ready

    def copies(self, type_name: str) -> Copies | None:
        return self.session.copies.get(type_name) if self.session else None

    def outcome(self, type_name: str, key: Key, intent: Intent) -> Outcome:
        if copies := self.copies(type_name):
            return copies.outcome(key, intent)
        verdict = self.readiness.verdict
        if verdict is None or verdict.ready:
            return UNHEARD
        message = f"is not ready: {verdict.message}"
        if isinstance(intent, Remove):
            message += "; its copy is deleted when it returns, or left there if it is unjoined"
        return Outcome(Code.CLUSTER_NOT_READY, message)

    def refresh(self) -> None:
        """Act on a pause, a resumption, other shards' notes or a change of the host's identity."""
        if self.session:
            self.session.restrict(self.restriction)
            self.session.gate.read_notes()
        self.host.member_changed(self.name)

    async def run(self) -> None:
        """Probe and serve the member. No failure in that reaches the others, or the process."""
        if isinstance(self.access, Probe):
            self._judge(self.access, None)
            return
        while True:
            await self.openings.wait()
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
            self.session = None

    async def _serve(self, connection: Connection) -> None:
        check = self.host.config.cluster_health_check
        async with Client(connection, names.FIELD_MANAGER) as client:
            try:
                while True:
                    period = seconds(check.period) * random.uniform(0.9, 1.1)
                    next_probe = asyncio.get_running_loop().time() + period
                    self._judge(await self._examine(client, seconds(check.timeout)), client)
                    await asyncio.sleep(next_probe - asyncio.get_running_loop().time())
            finally:
                self.end_session()

    def _crashed(self, error: BaseException) -> None:
        """Make the member not ready at once. Its next good probes start a new session."""
        log.error("unexpected error; will retry", member=self.name, exc_info=error)
        self.readiness = Readiness()
        self._judge(_CRASHED, None)

    async def _examine(self, client: Client, timeout: float) -> Probe:
        """The stamp is read every time, so that a host notices when another has claimed it."""
        result = await probe(client, timeout)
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
            if not isinstance(error, ApiError) or error.code in (401, 429) or error.code >= 500:
                cause = f": {error}" if isinstance(error, InvalidReplyError) else ""
                message = f"cannot read ConfigMap {key}{cause}"
                return replace(result, reason=ClusterReason.NOT_READY, message=message)
            self.stamp_refusal = f"cannot keep ConfigMap {key} (HTTP {error.code})"
        return result

    def _surveyed(self, topology: Topology | None, invalid: str | None) -> None:
        self.topology, self._invalid_nodes = topology or self.topology, invalid
        self.host.member_changed(self.name)

    def _may_replace(self, found: Stamp) -> bool:
        # A name that its host no longer uses has no claim on the cluster.
        abandoned = found.host == self.host.identity and found.member not in self.host.joined
        return abandoned or self.host.is_claiming(self.name)

    def _judge(self, result: Probe, client: Client | None) -> None:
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
            for source in self.sources.values():
                source.member_changed(self.name)
        elif verdict.ready and client and self.session is None:
            # Nothing known from before an outage is trusted: the member may have been rebuilt.
            self.session = Session(
                self.name, client, self.host, self.sources, self.openings, self._tasks
            )
            if self.host.shard.is_first:
                self._tasks.start(survey(client, self._surveyed))
        self.refresh()
