"""Reading a `HostOverview` with the caller's own rights, once or as it changes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.api.rollout import ROLLOUTS
from kubefed_py.api.scheduling import PREFERENCES
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.cleanup.models import CLUSTER_POLICIES, POLICIES
from kubefed_py.controlplane.catalog import Catalog, configured_types
from kubefed_py.controlplane.liveness import POLL_SECONDS, read_liveness
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.models import DELIVERIES
from kubefed_py.errors import KubeFedError
from kubefed_py.kube.discovery import discover
from kubefed_py.kube.errors import ForbiddenError, NotFoundError, TypeNotServedError
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.kube.tasks import Tasks
from kubefed_py.objects import Json, Key, Resource
from kubefed_py.problems.view import HostOverview, Ref, trimmed

_OWN_KINDS = (ROLLOUTS, *DELIVERIES.values(), POLICIES, CLUSTER_POLICIES, PREFERENCES)
_PUBLISHED = (CLUSTERS, TYPE_CONFIGS)
_PATIENCE = 10.0
_DEBOUNCE = 0.2


class ViewUpdate(NamedTuple):
    """A view, and how it differs from the one before."""

    view: HostOverview
    changed: frozenset[Ref]
    """What was added, changed or removed. It is empty if only time or liveness has moved on."""
    lost: str = ""
    """Why the host cannot be read. The view is then the last that was seen."""


class _Collection(NamedTuple):
    resource: Resource
    namespace: str
    selector: str = ""


@dataclass(frozen=True)
class _Survey:
    """What there is to list, and a view that lacks only the objects and the liveness."""

    blank: HostOverview
    collections: list[_Collection]


async def read_view(plane: ControlPlane, namespace: str = "", selector: str = "") -> HostOverview:
    """Return the view of one namespace, or with "" of as much as the caller may list.

    For a tenant, that is the context's namespace.
    """
    plane = await plane.for_anyone()
    survey = await _survey(plane, namespace, selector)
    lists = await asyncio.gather(*(plane.client.items(*each) for each in survey.collections))
    objects = {
        (each.resource, Key.of(obj)): trimmed(obj)
        for each, items in zip(survey.collections, lists, strict=True)
        for obj in items
    }
    view = await _polled(plane, survey.blank)
    return replace(view, objects={**view.objects, **objects})


async def follow_view(
    plane: ControlPlane, namespace: str = "", selector: str = ""
) -> AsyncGenerator[ViewUpdate]:
    """Yield what `read_view` returns: at first, after changes, and every few seconds.

    Once the first view is out, it goes on through any outage.
    """
    follower = _Follower(await plane.for_anyone(), namespace, selector)
    try:
        await follower.start()
        while True:
            yield await follower.next_update()
            await asyncio.sleep(_DEBOUNCE)
    finally:
        await follower.stop()


class _Follower:
    """The watches and the poll behind `follow_view`."""

    _surveyed: _Survey
    _base: HostOverview
    """The latest poll."""

    def __init__(self, plane: ControlPlane, namespace: str, selector: str) -> None:
        self._plane, self._namespace, self._selector = plane, namespace, selector
        self._tasks = Tasks()
        self._watches: dict[_Collection, tuple[Store[Json], asyncio.Task[None]]] = {}
        self._news = asyncio.Event()
        self._last: HostOverview | None = None
        self._poll_error = ""
        self._lost = ""
        """Stays set after an outage until every watch has caught up."""
        self._types_changed = False

    async def start(self) -> None:
        await self._survey_again()
        self._base = await _polled(self._plane, self._surveyed.blank)
        self._tasks.start(self._keep_polling())
        self._news.set()

    async def stop(self) -> None:
        await self._tasks.stop()

    async def next_update(self) -> ViewUpdate:
        stores = []
        while await self._news.wait():
            self._news.clear()
            stores = [store for store, _ in self._watches.values()]
            if self._last or all(store.synced.is_set() or store.error for store in stores):
                break
        objects = dict(self._base.objects)
        for each, (store, _) in self._watches.items():
            objects.update(((each.resource, key), obj) for key, obj in store.items.items())
        before = self._last.objects if self._last else {}
        changed = {ref for ref, obj in objects.items() if _differs(before.get(ref), obj)}
        self._last = replace(self._base, objects=objects)
        changed |= before.keys() - objects.keys()
        # A kind that has been removed is no outage. The next poll stops its watch.
        watched = [each for each in stores if not isinstance(each.error, NotFoundError)]
        error = self._poll_error or next((str(each.error) for each in watched if each.error), "")
        if error or all(each.current for each in watched):
            self._lost = error
        return ViewUpdate(self._last, frozenset(changed), self._lost)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                async with asyncio.timeout(_PATIENCE):
                    await self._poll()
                self._poll_error = ""
            except (KubeFedError, TimeoutError) as error:
                self._poll_error = str(error) or f"the host did not answer within {_PATIENCE:g}s"
            self._news.set()

    async def _poll(self) -> None:
        if published := self._plane.fleet_info:
            self._plane = await self._plane.for_anyone()
            self._types_changed |= self._plane.fleet_info != published
        # A kind may have been removed, or the right to list it.
        if self._types_changed or any(store.error for store, _ in self._watches.values()):
            await self._survey_again()
        self._base = await _polled(self._plane, self._surveyed.blank)

    async def _survey_again(self) -> None:
        """Watch what there is to list now, and nothing else."""
        self._types_changed = False
        try:
            self._surveyed = await _survey(self._plane, self._namespace, self._selector)
        except BaseException:
            self._types_changed = True
            raise
        for each in self._watches.keys() - self._surveyed.collections:
            self._watches.pop(each)[1].cancel()
        for each in set(self._surveyed.collections) - self._watches.keys():
            store = Store[Json](trimmed, partial(self._changed, each), self._news.set)
            informer = Informer(
                self._plane.client, each.resource, store, each.namespace, each.selector
            )
            self._watches[each] = store, self._tasks.start(informer.run())

    def _changed(self, collection: _Collection, *_: object) -> None:
        self._types_changed |= collection.resource == TYPE_CONFIGS and self._last is not None
        self._news.set()


def _differs(before: Json | None, now: Json) -> bool:
    return before is not now and before != now


async def _survey(plane: ControlPlane, namespace: str, selector: str) -> _Survey:
    config, configs, served = await asyncio.gather(
        plane.config(), plane.stored(TYPE_CONFIGS), discover(plane.client)
    )
    # An invalid type is among the problems, and needs no report here.
    quiet = replace(plane, report=lambda _: None)
    catalog = Catalog(configured_types(quiet, configs), served)
    types = catalog.installed()
    installed = {each.resource for each in served}
    kinds = [*(kind.federated for kind in types), *filter(installed.__contains__, _OWN_KINDS)]
    kinds = list(dict.fromkeys(kinds))
    namespace = namespace or config.served_namespace(plane.namespace)
    allowed = await _may_list(plane, kinds, namespace)
    if not namespace and not any(each.namespaced for each in allowed):
        namespace = plane.default_namespace
        allowed = await _may_list(plane, kinds, namespace)
    if kinds and not allowed:
        cure = "name one of yours with -n"
        raise KubeFedError(f"you may not list federated objects in namespace {namespace}; {cure}")
    # A FleetRollout does not have its owner's labels.
    collections = [_Collection(r, namespace, "" if r == ROLLOUTS else selector) for r in allowed]
    if not plane.fleet_info:
        collections += [_Collection(resource, plane.namespace) for resource in _PUBLISHED]
    refused = (r.kind for r in kinds if r not in allowed and (r.namespaced or not namespace))
    blank = HostOverview(
        {},
        await plane.client.now(),
        types,
        config,
        system_namespace=plane.namespace,
        namespace=namespace,
        selector=selector,
        is_tenant=plane.fleet_info is not None,
        forbidden=sorted(refused),
    )
    return _Survey(blank, collections)


async def _may_list(plane: ControlPlane, kinds: list[Resource], namespace: str) -> list[Resource]:
    """Return the kinds that the caller may list in a namespace, or in all."""

    async def tried(resource: Resource) -> Resource | None:
        with suppress(ForbiddenError, TypeNotServedError):
            await plane.client.read(resource.collection(namespace), {"limit": "1"})
            return resource
        return None

    wanted = (each for each in kinds if each.namespaced or not namespace)
    return list(filter(None, await asyncio.gather(*map(tried, wanted))))


async def _polled(plane: ControlPlane, blank: HostOverview) -> HostOverview:
    """Return the view with all that is not listed: the time, the liveness and a tenant's fleet."""
    now = await plane.client.now()
    liveness = await read_liveness(plane, now)
    if blank.namespace:
        liveness = liveness.within([blank.namespace])
    published = {
        (resource, Key.of(obj)): trimmed(obj)
        for resource in (_PUBLISHED if plane.fleet_info else ())
        for obj in await plane.stored(resource)
    }
    return replace(blank, objects=published, now=now, liveness=liveness)
