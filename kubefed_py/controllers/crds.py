"""Keeps the host's CRDs as new as the controller, so that the host drops no field of a spec."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from kubefed_py.api import crd_upgrade, names
from kubefed_py.api.crds import CRDS, TargetTraits, federated_crd, version_schema
from kubefed_py.api.model import Steps
from kubefed_py.controllers.host import Host
from kubefed_py.fields.schema import Schema
from kubefed_py.kube.discovery import published_schemas
from kubefed_py.kube.errors import ApiError, ConflictError, ForbiddenError
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.kube.workqueue import RequeueAfter, WorkQueue
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.telemetry.logs import log

# A server takes up a changed schema a moment after it has stored it, and no status says when.
# The wait also paces our writes against a tool that keeps putting an old CRD back.
_TAKES_EFFECT = 1.0
_SHARED = 2.0
_WHILE_ABSENT = RequeueAfter(2)
_WHILE_OUTDATED = RequeueAfter(10)
_UNWATCHED = RequeueAfter(60)


class _Check(NamedTuple):
    """What a look at one CRD has found."""

    problem: str | None = None
    """Why the CRD stays outdated, and the cure."""
    requeue: RequeueAfter = RequeueAfter(600)
    """Even a current CRD gets another look, as RBAC may forbid the watch."""
    dropped: Sequence[Steps] = ()


class CrdController:
    """Upgrades the control plane's CRDs and each enabled type's, or says why it cannot.

    Every shard runs one. Writes are conditional, so only the first to see an old CRD upgrades it.
    """

    def __init__(self, host: Host, own: Sequence[Json], *, upgrades: bool) -> None:
        """`own` are the CRDs that every host has."""
        self.own_checked = asyncio.Event()
        """Set once each of those is current, or is known to stay outdated."""
        self.changed: Callable[[], None] = lambda: None
        """Called when a CRD has had its first check, or another result than before."""
        self._host, self._upgrades = host, upgrades
        self._own = {Key.of(crd).name: crd for crd in own}
        self._types: dict[str, Resource] = {}
        self._checks: dict[str, _Check] = {}
        self._queue: WorkQueue[str] = WorkQueue("crd", self._reconcile, workers=32)
        self._store: Store[object] = Store(_revision, self._crd_changed)
        self._readable = asyncio.Event()
        self._published: dict[str, Json] = {}
        self._reading = asyncio.Lock()

    async def run(self) -> None:
        for name in self._own:
            self._queue.add(name)
        with closing(self._queue):
            await self._readable.wait()
            # By label, as a host may have a thousand large CRDs. One that loses it seems deleted.
            await Informer(self._host.client, CRDS, self._store, selector=names.RELEASE_LABEL).run()

    def follow(self, type_name: str, federated: Resource | None) -> bool:
        """Keep the CRD of a type current, or with None, stop. Return whether it was checked."""
        before = self._types.pop(type_name, None)
        if federated:
            self._types[type_name] = federated
        if before != federated:
            if before and not self._is_followed(before.name):
                self._checks.pop(before.name, None)
            if federated:
                self._queue.add(federated.name)
        return federated is None or federated.name in self._checks

    def problem(self, federated: Resource) -> str | None:
        """Return why the CRD of this Federated* kind stays outdated, if it does."""
        return self._checks.get(federated.name, _Check()).problem

    def drops(self, resource: Resource, path: Steps) -> bool:
        """Whether the host is known to prune this field of one of our kinds."""
        return path in self._checks.get(resource.name, _Check()).dropped

    def _is_followed(self, name: str) -> bool:
        return name in self._own or any(each.name == name for each in self._types.values())

    def _crd_changed(self, key: Key, _old: object, _new: object) -> None:
        if self._is_followed(key.name):
            self._queue.add(key.name)

    async def _reconcile(self, name: str) -> RequeueAfter | None:
        federated = next((each for each in self._types.values() if each.name == name), None)
        if not (wanted := self._own.get(name) or (federated and _federated_crd(federated))):
            return None
        before = self._checks.get(name)
        try:
            live = await self._host.client.find(CRDS, Key("", name))
        except ForbiddenError:
            check = await self._check_published(wanted)
        else:
            self._readable.set()
            check = await (self._upgrade(wanted, live) if live else self._install(wanted))
        if before and before.problem and not check.problem:
            self._rewatch(wanted)  # someone has upgraded it
        if self._is_followed(name):
            self._record(name, check)
        return check.requeue

    def _rewatch(self, crd: Json) -> None:
        """Reopen our watches of an upgraded type, which would go on pruning for some seconds."""
        self._host.client.transport.cut_watches(_resource_of(crd))

    def _record(self, name: str, check: _Check) -> None:
        before, self._checks[name] = self._checks.get(name), check
        if before and before.problem == check.problem:
            return
        if check.problem:
            log.warning(check.problem)
        if self._own.keys() <= self._checks.keys():
            self.own_checked.set()
        self.changed()

    async def _install(self, wanted: Json) -> _Check:
        """Create a CRD that is new in this release. One that a person has deleted stays away."""
        name = Key.of(wanted).name
        if name not in self._own or self.own_checked.is_set():
            return _Check(requeue=_WHILE_ABSENT)
        if refusal := await self._write(wanted, None):
            problem = f"the host lacks the CRD {name}, and {refusal}; {crd_upgrade.CURE}"
            return _Check(problem, requeue=_WHILE_OUTDATED)
        return _Check()

    async def _upgrade(self, wanted: Json, live: Json) -> _Check:
        if "deletionTimestamp" in live["metadata"]:
            return _Check(requeue=_WHILE_ABSENT)
        # A FederatedTypeConfig can name any CRD, by a slip too.
        if not crd_upgrade.is_same_kind(wanted, live):
            return _Check(requeue=_UNWATCHED)
        if not crd_upgrade.is_outdated(wanted, live):
            return _Check()
        if refusal := await self._write(wanted, live):
            return _outdated(wanted, crd_upgrade.dropped_by(wanted, live), refusal)
        return _Check()

    async def _write(self, wanted: Json, live: Json | None) -> str | None:
        """Create or upgrade a CRD. Return why that is not possible, if it is not."""
        if not self._upgrades:
            return "the controller runs with --upgrade-crds=false"
        client, key = self._host.client, Key.of(wanted)
        try:
            if live:
                await client.patch(CRDS, key, crd_upgrade.as_patch(wanted, live))
            else:
                await client.apply(CRDS, wanted)  # unlike a POST, RBAC can allow this by name
        except ConflictError:
            raise
        except ForbiddenError:
            return "the controller may not write it"
        except ApiError as error:
            return f"the host refuses the controller's write: {error}"
        log.info("CRD upgraded" if live else "CRD created", crd=key.name)
        await asyncio.sleep(_TAKES_EFFECT)
        self._rewatch(wanted)
        return None

    async def _check_published(self, wanted: Json) -> _Check:
        """Judge a CRD that we may not read by the schema that the host publishes to everyone."""
        resource = _resource_of(wanted)
        async with self._reading:
            if (document := self._published.get(resource.root)) is None:
                document = await published_schemas(self._host.client, resource.root)
                # One document has all the kinds of a group, which are checked at about one time.
                self._published[resource.root] = document
                asyncio.get_running_loop().call_later(_SHARED, self._published.pop, resource.root)
        if (schema := Schema.find(document, resource)) is None:
            if resource.name not in self._checks:
                log.info("cannot tell whether this CRD is current", crd=resource.name)
            return _Check(requeue=_UNWATCHED)
        dropped = crd_upgrade.dropped_fields(version_schema(wanted, resource.version), schema.root)
        return _outdated(wanted, dropped, "the controller may not read it")


def _outdated(wanted: Json, dropped: Sequence[Steps], why: str) -> _Check:
    """Return the result for a CRD that we cannot upgrade. That matters only if it drops fields."""
    if not dropped:
        return _Check(requeue=_UNWATCHED)
    problem = f"{crd_upgrade.describe(Key.of(wanted).name, dropped)}, and {why}; {crd_upgrade.CURE}"
    return _Check(problem, _WHILE_OUTDATED, dropped)


def _federated_crd(federated: Resource) -> Json:
    """Return the CRD to upgrade to. An upgrade keeps the short names and retainReplicas."""
    return federated_crd(federated, TargetTraits())


def _resource_of(crd: Json) -> Resource:
    spec = crd["spec"]
    version, called = spec["versions"][0]["name"], spec["names"]
    return Resource(spec["group"], version, called["plural"], called["kind"])


def _revision(crd: Json, _: object) -> object:
    metadata = crd["metadata"]
    return metadata["uid"], metadata["generation"], metadata["labels"].get(names.RELEASE_LABEL)
