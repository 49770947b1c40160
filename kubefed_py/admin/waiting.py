"""`wait`: waiting until objects are Ready for their current generation."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import aclosing

from kubefed_py.api import names
from kubefed_py.api.codes import State
from kubefed_py.api.model import FieldError
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.target_names import answers_to, real_name
from kubefed_py.controlplane.catalog import Catalog, HostObjectRef
from kubefed_py.controlplane.liveness import LivenessWatch
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.controlplane.watching import View, watch_objects
from kubefed_py.errors import KubeFedError
from kubefed_py.federate import wrapping
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Json, Key, dig, group_of
from kubefed_py.plan.sources import SOURCE_TYPES, source_name
from kubefed_py.status.liveness import Liveness
from kubefed_py.status.readiness import Readiness, readiness_of

_UNREAD = Readiness(State.PROGRESSING, "", "the host has not answered")
_ROTATED = Readiness(State.PROGRESSING, "", "the controller has not reported on its changed source")
_UNWATCHED = Readiness(State.PROGRESSING, "", "no controller is alive to report on it")
_DELETED = Readiness(State.FAILED, "", "was deleted")


async def wait(
    plane: ControlPlane,
    targets: Iterable[str] = (),
    manifests: Manifests | None = None,
    namespace: str | None = None,
    timeout: float = 600,
) -> list[HostObjectRef]:
    """Return the objects once all are Ready at one time. Each of `targets` is `KIND/NAME`.

    Ready does not count while no controller is alive to keep it true.
    """
    catalog = await Catalog.for_anyone(plane)
    wanted = [HostObjectRef.parse(plane, catalog, target, namespace) for target in targets]
    if manifests:
        wanted += _in_files(manifests, catalog, namespace or plane.default_namespace)
        if manifests.errors:
            raise KubeFedError("nothing was waited for")
    if not wanted:
        raise KubeFedError("there is no federated object to wait for; give KIND/NAME, or -f")
    if any(each.resource == ROLLOUTS for each in wanted):
        raise KubeFedError("a FleetRollout is never Ready; use `kubefedctl rollout status --watch`")
    sources = _Sources(plane, catalog)
    progress = _Progress(plane, wanted, sources)
    collections = {(each.resource, each.key.namespace) for each in wanted}
    liveness = LivenessWatch(plane, (each.key.namespace for each in wanted))
    views = watch_objects(plane, collections, changed=liveness.changed)
    try:
        async with asyncio.timeout(timeout), liveness, aclosing(views) as stream:
            async for view in stream:
                await sources.read(wanted, view)
                if progress.update(view, liveness.current):
                    break
    except TimeoutError:
        behind = progress.listed(State.PROGRESSING)
        raise KubeFedError(f"not ready after {timeout:g}s:{behind}") from None
    return list(dict.fromkeys(wanted))


class _Sources:
    """The versions of the objects' sources. A change to one makes no new generation."""

    def __init__(self, plane: ControlPlane, catalog: Catalog) -> None:
        self._plane, self._catalog = plane, catalog
        self._versions: dict[HostObjectRef, str] = {}
        self._forbidden: set[HostObjectRef] = set()

    async def read(self, wanted: Iterable[HostObjectRef], view: View) -> None:
        """Read the source of each Ready object, unless its status is about the version we know."""
        for ref in set(wanted) - self._forbidden:
            obj = view.get(ref.stored)
            name = source_name(dig(obj, "spec"))
            if not (obj and name and readiness_of(obj).state is State.HEALTHY):
                continue
            target = SOURCE_TYPES.get(self._catalog.find(ref.resource.name).name)
            if target is None or _observed_version(obj) in (None, self._versions.get(ref)):
                continue
            try:
                source = await self._plane.client.find(target, Key(ref.key.namespace, name))
                self._versions[ref] = dig(source, "metadata", "resourceVersion") or "missing"
            except ForbiddenError:
                self._forbidden.add(ref)
                self._versions.pop(ref, None)
                self._plane.report(f"{ref}: you may not read its source, so Ready may be stale")

    def is_unreported(self, ref: HostObjectRef, obj: Json) -> bool:
        """Whether the object's status is about another version of its source than the host has."""
        observed = _observed_version(obj)
        return observed is not None and self._versions.get(ref, observed) != observed


def _observed_version(obj: Json) -> str | None:
    version: str | None = dig(obj, "status", "observedSourceVersion")
    return version


class _Progress:
    """The latest readiness of each object that is waited for."""

    def __init__(self, plane: ControlPlane, wanted: list[HostObjectRef], sources: _Sources) -> None:
        self._plane = plane
        self._sources = sources
        self._readiness = dict.fromkeys(wanted, _UNREAD)
        self._uids: dict[HostObjectRef, str] = {}

    def update(self, view: View, liveness: Liveness) -> bool:
        """Report what has changed, and return whether all are ready. Raise if one has failed."""
        for ref, before in self._readiness.items():
            now = self._assess(ref, view)
            if now.state is not State.FAILED and liveness.outage_in(ref.key.namespace):
                now = _UNWATCHED
            self._readiness[ref] = now
            if now != before and now.state is not State.FAILED:
                self._plane.report(f"{ref}: {now.message}")
        if failed := self.listed(State.FAILED):
            raise KubeFedError(f"will not become ready:{failed}")
        return not self.listed(State.PROGRESSING)

    def listed(self, state: State) -> str:
        """Return an indented line for each object in this state."""
        found = self._readiness.items()
        return "".join(f"\n  {ref}: {it.message}" for ref, it in found if it.state is state)

    def _assess(self, ref: HostObjectRef, view: View) -> Readiness:
        obj = view.get(ref.stored)
        if ref not in self._uids and not (obj and answers_to(obj, ref.key.name)):
            raise ref.not_found()
        uid = dig(obj, "metadata", "uid")
        if obj is None or self._uids.setdefault(ref, uid) != uid:
            return _DELETED
        found = readiness_of(obj)
        if found.state is State.HEALTHY and self._sources.is_unreported(ref, obj):
            return _ROTATED
        is_deleting = "deletionTimestamp" in obj["metadata"]
        return found._replace(state=State.FAILED) if is_deleting else found


def _in_files(manifests: Manifests, catalog: Catalog, namespace: str) -> Iterator[HostObjectRef]:
    """Yield the objects in the files that have a Ready condition. A Namespace, say, has none."""
    resources = [*(kind.federated for kind in catalog.installed()), *catalog.fleet_resources()]
    known = {(each.group, each.kind): each for each in resources}
    for document in manifests.documents:
        obj = document.obj
        with manifests.refusing(document):
            if resource := known.get((group_of(obj), obj["kind"])):
                wrapping.check_metadata(obj)
                home = obj["metadata"].get("namespace") or namespace
                yield HostObjectRef.at(resource, home, real_name(obj))
            elif obj["kind"].startswith("Federated") and group_of(obj) != names.CORE_GROUP:
                raise FieldError("kind", f"is not enabled on the host in {obj['apiVersion']}")
