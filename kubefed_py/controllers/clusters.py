"""Keeps the members in step with KubeFedClusters and their Secrets, and publishes their health."""

import asyncio
from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, DUPLICATE, READ_ONLY, WRITE_FORBIDDEN, ClusterSpec
from kubefed_py.api.codes import ClusterReason, Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.config import CONFIGS
from kubefed_py.controllers.feature import Feature
from kubefed_py.controllers.host import Host
from kubefed_py.errors import KubeFedError
from kubefed_py.kube import openapi
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.metadata import Annotations, annotate
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.members.access import CREDENTIAL_KEYS, connection_to
from kubefed_py.members.member import MemberCluster
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.members.session import Session
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.placement import Member
from kubefed_py.redact import publishable
from kubefed_py.status import apis
from kubefed_py.status.availability import Cordon
from kubefed_py.status.cluster import Probe, cluster_status, is_ready, why_read_only
from kubefed_py.status.stamps import Stamp, is_paused, is_second_name
from kubefed_py.telemetry import metrics
from kubefed_py.telemetry.logs import log

_STATES = ("ready", "notready", "offline")
_SCHEMA_PERIOD = 10
_SCHEMA = ("components", "schemas", f"io.kubefed.core.{CLUSTERS.version}.{CLUSTERS.kind}")


class ClusterController:
    """Runs a member for each KubeFedCluster. To the members, it is the `HostView`."""

    def __init__(self, host: Host, features: Sequence[Feature]) -> None:
        self.config, self.shard = host.config, host.shard
        self.system_namespace, self.served_namespace = host.system_namespace, host.served_namespace
        self.registry = MemberRegistry(self)
        self.joined: Container[str] = self.registry.clusters
        self.synced = asyncio.Event()
        """Set once the member registry names every member. No member need have answered."""
        self._host = host
        self._features = features
        self._reports: WorkQueue[str] = WorkQueue("kubefedcluster", self._report, workers=4)
        self._clusters: Store[Json] = Store(_compact, self._cluster_changed, self.registry.resume)
        self._configs: Store[Json] = Store(whole, self._config_changed, self.registry.resume)
        self._secrets: Store[Json] = Store(_credentials, self._secret_changed)
        self._crd_drops_apis = asyncio.Event()

    async def run(self) -> None:
        stores = {CLUSTERS: self._clusters, CONFIGS: self._configs, SECRETS: self._secrets}
        client, selector = self._host.client, f"!{names.REVISION_LABEL},!{names.RECORD_LABEL}"
        try:
            async with asyncio.TaskGroup() as group:
                for resource, store in stores.items():
                    informer = Informer(client, resource, store, self.system_namespace, selector)
                    group.create_task(informer.run())
                group.create_task(self._await_newer_crd())
                for store in stores.values():
                    await store.synced.wait()
                self.synced.set()
                for key in self._clusters.items:
                    self._enrol(key)
        finally:
            self._reports.close()
            await self.registry.stop()

    @property
    def identity(self) -> str:
        return str(dig(self._stored_config, "metadata", "uid") or "")

    @property
    def is_current(self) -> bool:
        return self._clusters.current and self._configs.current

    def is_paused(self, member: str) -> bool:
        return is_paused(self._stored_config) or is_paused(self._stored_cluster(member))

    def is_claiming(self, member: str) -> bool:
        # The annotation names the identity, so that one in a backup claims nothing.
        return self.annotation(member, names.CLAIM_ANNOTATION) == self.identity

    def cluster_changed(self, member: str) -> None:
        self._reports.add(member)
        if cluster := self.registry.clusters.get(member):
            code = cluster.restriction.code if cluster.restriction else None
            cordon = Cordon.of(self._stored_cluster(member))
            self.registry.availability.put(member, cluster.readiness.verdict, code, cordon)
        for feature in self._features:
            feature.cluster_changed(member)

    def session_started(self, session: Session) -> None:
        for feature in self._features:
            feature.session_started(session)

    def session_ended(self, session: Session) -> None:
        for feature in self._features:
            feature.session_ended(session)

    def annotation(self, member: str, name: str) -> str | None:
        """Return an annotation of the member's KubeFedCluster."""
        value: str | None = dig(self._stored_cluster(member), "metadata", "annotations", name)
        return value

    async def annotate(self, member: str, changes: Annotations) -> None:
        """Annotate the member's KubeFedCluster. Raise ConflictError if our view of it is stale."""
        key = self._key(member)
        version = self._clusters.items[key]["metadata"]["resourceVersion"]
        self._clusters.wrote(await annotate(self._host.client, CLUSTERS, key, version, changes))

    @property
    def _stored_config(self) -> Json | None:
        return self._configs.items.get(self._key(names.CONFIG_NAME))

    def _stored_cluster(self, member: str) -> Json | None:
        return self._clusters.items.get(self._key(member))

    def _key(self, name: str) -> Key:
        return Key(self.system_namespace, name)

    def _config_changed(self, _key: Key, _old: Json | None, _new: Json | None) -> None:
        for cluster in self.registry.clusters.values():
            cluster.refresh()

    def _cluster_changed(self, key: Key, _old: Json | None, _new: Json | None) -> None:
        if self.synced.is_set():
            self._enrol(key)

    def _secret_changed(self, secret: Key, _old: Json | None, _new: Json | None) -> None:
        for key, cluster in self._clusters.items.items() if self.synced.is_set() else ():
            if dig(cluster, "spec", "secretRef", "name") == secret.name:
                self._enrol(key)

    def _enrol(self, key: Key) -> None:
        if cluster := self._clusters.items.get(key):
            self.registry.put(Member.of(key.name, cluster), self._access(cluster))
        else:
            self.registry.remove(key.name)
            log.info("member left", member=key.name)
            metrics.forget_member(key.name)
        metrics.JOINED_CLUSTERS.set(len(self.registry.clusters))

    def _access(self, cluster: Json) -> Connection | Probe:
        try:
            spec = ClusterSpec.parse(cluster.get("spec"))
            secret = self._key(spec.secret_ref.name)
            return connection_to(spec, self._secrets.items.get(secret), self._host.allowed_plugins)
        except KubeFedError as error:
            return Probe(ClusterReason.CONFIG_MALFORMED, publishable(str(error)))

    async def _report(self, name: str) -> None:
        cluster, member = self._stored_cluster(name), self.registry.clusters.get(name)
        if cluster is None or member is None or (verdict := member.health) is None:
            return
        offline = verdict.reason is ClusterReason.NOT_REACHABLE
        for state, value in zip(_STATES, (verdict.ready, not verdict.ready, offline), strict=True):
            metrics.CLUSTER_STATE.labels(state, name).set(value)
        if not self.shard.is_first:
            return
        abnormal = _abnormal_conditions(member)
        if problem := self.registry.fleet[name].values.problem:
            abnormal["InvalidValues"] = Condition("OverLimit", f"{name}: {problem}")
        # The condition tells `kubefedctl pause` that writes have stopped.
        was_shown = Code.PAUSED in (why_read_only(cluster) or ())
        if not (was_shown or all(feature.has_paused(name) for feature in self._features)):
            abnormal = {kind: why for kind, why in abnormal.items() if why.reason != Code.PAUSED}
        await self._publish(cluster, member, verdict, abnormal)

    async def _publish(
        self, cluster: Json, member: MemberCluster, verdict: Probe, abnormal: dict[str, Condition]
    ) -> None:
        key, name = Key.of(cluster), member.name
        old, uid = cluster.get("status") or {}, cluster["metadata"]["uid"]
        now = datetime.now(UTC)
        status = cluster_status(old, verdict, now, abnormal, member.topology, member.apis)
        # Under an older CRD the list alone is no reason to write, or we would never stop.
        dropped = {"apiVersions"} if self._crd_drops_apis.is_set() else set()
        if all(status.get(each) == old.get(each) for each in {*status, *old} - dropped):
            stamped = member.stamp_refusal or member.stamp == Stamp(self.identity, name)
            if stamped and self.is_claiming(name):
                await self.annotate(name, {names.CLAIM_ANNOTATION: None})
            return
        stored = await self._host.client.set_status(CLUSTERS, key, uid, status)
        if "apiVersions" in status and not dig(stored, "status", "apiVersions"):
            self._crd_drops_apis.set()
        self._clusters.wrote(stored)
        if status["conditions"] == old.get("conditions"):
            return
        for why in abnormal.values():
            self._host.events.warn(CLUSTERS, key, uid, why.reason, why.message)
        if not verdict.ready:
            malformed = verdict.reason is ClusterReason.CONFIG_MALFORMED
            reason = "MalformedClusterConfig" if malformed else "RetrievingClusterHealthFailed"
            self._host.events.warn(CLUSTERS, key, uid, reason, f"{name}: {verdict.message}")
        elif not is_ready(old):
            log.info("member is ready", member=name)

    async def _await_newer_crd(self) -> None:
        """Publish the members' APIs once `kubefedctl init` has made room for them."""
        while True:
            await self._crd_drops_apis.wait()
            await asyncio.sleep(_SCHEMA_PERIOD)
            # Anyone may read this, unlike the CRD itself.
            with suppress(RequestError):
                document = await openapi.read(self._host.client, CLUSTERS.root)
                if dig(document, *_SCHEMA, "properties", "status", "properties", "apiVersions"):
                    self._crd_drops_apis.clear()
                    for name in self.registry.clusters:
                        self._reports.add(name)


def _compact(cluster: Json, _: Json | None) -> Json:
    """Return a KubeFedCluster that shares its list of APIs with the others."""
    if not (served := dig(cluster, "status", "apiVersions")):
        return cluster
    return cluster | {"status": cluster["status"] | {"apiVersions": apis.shared(tuple(served))}}


def _abnormal_conditions(member: MemberCluster) -> dict[str, Condition]:
    """Return, by type, the conditions that a member has only while something is amiss."""
    abnormal = {}
    if (restriction := member.restriction) and restriction.code:
        abnormal[READ_ONLY] = Condition(restriction.code, f"{member.name}: {restriction.message}")
    ours, found = Stamp(member.host.identity, member.name), member.stamp
    if found and is_second_name(ours, found, member.host.joined):
        message = f"{member.name}: is the same cluster as the member {found.member}"
        abnormal[DUPLICATE] = Condition("SameCluster", message)
    if member.session and (refusal := member.session.permissions.refusal):
        abnormal[WRITE_FORBIDDEN] = Condition(WRITE_FORBIDDEN, f"{member.name}: {refusal}")
    if member.stamp_refusal:
        risk = "a second host or name could write to it unnoticed"
        message = f"{member.name}: {member.stamp_refusal}, so {risk}"
        abnormal["Unstamped"] = Condition("StampForbidden", message)
    return abnormal


def _credentials(secret: Json, _: Json | None) -> Json:
    """Return only a Secret's credentials. The namespace holds others too, some of them large."""
    data = secret.get("data") or {}
    return {name: data[name] for name in CREDENTIAL_KEYS if name in data}
