"""Keeps the roster in step with KubeFedClusters and their Secrets, and publishes their health."""

import asyncio
import time
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from typing import Any

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, READ_ONLY, ClusterSpec
from kubefed_py.api.codes import ClusterReason, Code
from kubefed_py.api.config import CONFIGS
from kubefed_py.controllers.host import Host
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store, whole
from kubefed_py.kube.workqueue import WorkQueue
from kubefed_py.members.access import CREDENTIAL_KEYS, connection_to
from kubefed_py.members.cluster import Cluster
from kubefed_py.members.roster import Roster
from kubefed_py.objects import Json, Key, dig
from kubefed_py.rules import removals
from kubefed_py.rules.readiness import Probe, Remark, cluster_status, is_ready, why_read_only
from kubefed_py.rules.redact import publishable
from kubefed_py.rules.shards import Notes
from kubefed_py.rules.stamps import Stamp, is_paused
from kubefed_py.telemetry import metrics
from kubefed_py.telemetry.logs import log

_STATES = ("ready", "notready", "offline")


class ClusterController:
    """The members' `HostView`."""

    def __init__(self, host: Host) -> None:
        self.config, self.guard, self.shard = host.config, host.guard, host.shard
        self.system_namespace, self.served_namespace = host.system_namespace, host.served_namespace
        self.roster = Roster(self)
        self.synced = asyncio.Event()
        """Set once the roster names every member. No member need have answered."""
        self._host = host
        self._reports: WorkQueue[str] = WorkQueue("kubefedcluster", self._report, workers=4)
        self._clusters: Store[Json] = Store(whole, self._cluster_changed, self.roster.resume)
        self._configs: Store[Json] = Store(whole, self._config_changed, self.roster.resume)
        self._secrets: Store[Json] = Store(_credentials, self._secret_changed)

    async def run(self) -> None:
        stores = {CLUSTERS: self._clusters, CONFIGS: self._configs, SECRETS: self._secrets}
        try:
            async with asyncio.TaskGroup() as group:
                for resource, store in stores.items():
                    informer = Informer(
                        self._host.client,
                        resource,
                        store,
                        self.system_namespace,
                        f"!{names.REVISION_LABEL},!{names.RECORD_LABEL}",
                    )
                    group.create_task(informer.run())
                for store in stores.values():
                    await store.synced.wait()
                self.synced.set()
                for key in self._clusters.items:
                    self._enrol(key)
        finally:
            self._reports.close()
            await self.roster.stop()

    @property
    def identity(self) -> str:
        return str(dig(self._stored_config, "metadata", "uid") or "")

    @property
    def joined(self) -> Container[str]:
        return self.roster.clusters

    @property
    def is_current(self) -> bool:
        return self._clusters.current and self._configs.current

    def is_paused(self, member: str) -> bool:
        return is_paused(self._stored_config) or is_paused(
            self._clusters.items.get(self._key(member))
        )

    def is_claiming(self, member: str) -> bool:
        # The annotation names the identity, so that one in a backup claims nothing.
        return bool(self._annotation(member, names.CLAIM_ANNOTATION) == self.identity)

    def recent_removals(self, member: str) -> int:
        record = self._annotation(member, names.RECENT_REMOVALS_ANNOTATION)
        return removals.recent_count(record, time.time())

    async def record_removals(self, member: str, count: int) -> None:
        record = self._annotation(member, names.RECENT_REMOVALS_ANNOTATION)
        record = removals.with_removals(record, count, time.time())
        changes = {names.RECENT_REMOVALS_ANNOTATION: record}
        if self.shard.count > 1:  # in one write, so that no shard counts them twice or not at all
            notes = self.notes(member)
            left = max(notes.own.removals - count, 0)
            changes[names.SHARD_NOTES_ANNOTATION] = notes.text_with(removals=left)
        await self._annotate(member, changes)

    def notes(self, member: str) -> Notes:
        return Notes.read(self._annotation(member, names.SHARD_NOTES_ANNOTATION), self.shard)

    async def note_removals(self, member: str, poll: int, tally: removals.Tally) -> None:
        text = self.notes(member).text_with(poll=poll, **tally._asdict())
        await self._annotate(member, {names.SHARD_NOTES_ANNOTATION: text})

    def member_changed(self, member: str) -> None:
        self._reports.add(member)

    @property
    def _stored_config(self) -> Json | None:
        return self._configs.items.get(self._key(names.CONFIG_NAME))

    def _key(self, name: str) -> Key:
        return Key(self.system_namespace, name)

    def _annotation(self, member: str, name: str) -> Any:
        return dig(self._clusters.items.get(self._key(member)), "metadata", "annotations", name)

    async def _annotate(self, member: str, changes: Mapping[str, str | None]) -> None:
        key = self._key(member)
        version = self._clusters.items[key]["metadata"]["resourceVersion"]
        patch = {"metadata": {"annotations": changes, "resourceVersion": version}}
        self._clusters.wrote(await self._host.client.patch(CLUSTERS, key, patch))

    def _config_changed(self, _key: Key, _old: Json | None, _new: Json | None) -> None:
        for cluster in self.roster.clusters.values():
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
            labels = cluster["metadata"].get("labels") or {}
            self.roster.put(key.name, labels, self._access(cluster))
        else:
            self.roster.remove(key.name)
            log.info("member left", member=key.name)
            metrics.forget_member(key.name)
        metrics.JOINED_CLUSTERS.set(len(self.roster.clusters))

    def _access(self, cluster: Json) -> Connection | Probe:
        try:
            spec = ClusterSpec.parse(cluster.get("spec"))
            secret = self._key(spec.secret_ref.name)
            return connection_to(spec, self._secrets.items.get(secret), self._host.allowed_plugins)
        except KubeFedError as error:
            return Probe(ClusterReason.CONFIG_MALFORMED, publishable(str(error)))

    async def _report(self, name: str) -> None:
        cluster, member = self._clusters.items.get(self._key(name)), self.roster.clusters.get(name)
        if cluster is None or member is None or (verdict := member.health) is None:
            return
        offline = verdict.reason is ClusterReason.NOT_REACHABLE
        for state, value in zip(_STATES, (verdict.ready, not verdict.ready, offline), strict=True):
            metrics.CLUSTER_STATE.labels(state, name).set(value)
        notes, paused = self.notes(name), self.is_paused(name)
        if self.shard.is_first:
            remarks = _remarks(member)
            # The condition tells `kubefedctl pause` that writes have stopped.
            was_shown = Code.PAUSED in (why_read_only(cluster) or ())
            if not (was_shown or notes.others_have_paused):
                remarks = [each for each in remarks if each.reason != Code.PAUSED]
            await self._publish(cluster, member, verdict, remarks)
        elif notes.own.paused != paused:
            await self._annotate(
                name, {names.SHARD_NOTES_ANNOTATION: notes.text_with(paused=paused)}
            )

    async def _publish(
        self, cluster: Json, member: Cluster, verdict: Probe, remarks: list[Remark]
    ) -> None:
        key, name = Key.of(cluster), member.name
        old, uid = cluster.get("status") or {}, cluster["metadata"]["uid"]
        status = cluster_status(old, verdict, datetime.now(UTC), remarks, member.topology)
        if status == old:
            stamped = member.stamp_refusal or member.stamp == Stamp(self.identity, name)
            if stamped and self.is_claiming(name):
                await self._annotate(name, {names.CLAIM_ANNOTATION: None})
            return
        self._clusters.wrote(await self._host.client.set_status(CLUSTERS, key, uid, status))
        for _, reason, message in remarks:
            self._host.events.warn(CLUSTERS, key, uid, reason, message)
        if not verdict.ready:
            malformed = verdict.reason is ClusterReason.CONFIG_MALFORMED
            reason = "MalformedClusterConfig" if malformed else "RetrievingClusterHealthFailed"
            self._host.events.warn(CLUSTERS, key, uid, reason, f"{name}: {verdict.message}")
        elif not is_ready(old):
            log.info("member is ready", member=name)


def _remarks(member: Cluster) -> list[Remark]:
    remarks = []
    if (restriction := member.restriction) and restriction.code:
        remarks.append(Remark(READ_ONLY, restriction.code, f"{member.name}: {restriction.message}"))
    if member.stamp_refusal:
        risk = "a second host or name could write to it unnoticed"
        message = f"{member.name}: {member.stamp_refusal}, so {risk}"
        remarks.append(Remark("Unstamped", "StampForbidden", message))
    return remarks


def _credentials(secret: Json, _: Json | None) -> Json:
    """The namespace holds other Secrets too, some of them large."""
    data = secret.get("data") or {}
    return {name: data[name] for name in CREDENTIAL_KEYS if name in data}
