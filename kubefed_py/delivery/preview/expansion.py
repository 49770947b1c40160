"""Puts each delivery's build among the documents that a preview reads."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path

import orjson

from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import FieldError, InvalidError, Problem, check_namespace
from kubefed_py.api.names import BUILT_IN_NAMESPACES
from kubefed_py.api.rollout import ROLLOUTS, Phase
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.apply import inventory, ownership
from kubefed_py.delivery.apply.compiling import enabled_type
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.namespaces import NamespaceNeeds
from kubefed_py.delivery.helm.loader import read_salts
from kubefed_py.delivery.helm.models import ChartSpec, HelmReleaseSpec
from kubefed_py.delivery.helm.releases import CONFIG_FIELD, History
from kubefed_py.delivery.inputs import find_crds, find_source
from kubefed_py.delivery.kustomize.kubeconfig import placement_by_kubeconfig
from kubefed_py.delivery.kustomize.models import KustomizationSpec, PostBuild
from kubefed_py.delivery.models import HELM_RELEASES, DeliveryKey, DeliverySpec
from kubefed_py.delivery.preview import charts, offline
from kubefed_py.delivery.preview.chart_fleet import ChartFleet
from kubefed_py.delivery.preview.checkouts import Checkouts
from kubefed_py.delivery.preview.prerequisites import Prerequisites
from kubefed_py.delivery.preview.simulation import Build, BuildNote, SimulatedRuns, simulate
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.features.rollout.holdback import RolloutSnapshot
from kubefed_py.features.rollout.releases import rollout_key
from kubefed_py.federate import wrapping
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.errors import ApiError, ForbiddenError
from kubefed_py.kube.tasks import for_each
from kubefed_py.manifests.reader import BUILD_NOTE, Diagnostic, Document, Manifests
from kubefed_py.objects import Json, Key, Resource, dig, group_of
from kubefed_py.preview import stored
from kubefed_py.preview.scenario import Edits, Expansion, is_delivery, offline_snapshot
from kubefed_py.preview.snapshot import HostSnapshot
from kubefed_py.preview.stored import with_rollouts

_PINS = ("commit", "semver", "tag")
_SUSPENDED = Problem.at(("spec", "suspend"), "is true, so nothing is delivered until it is unset")


@dataclass(frozen=True)
class ExpansionRequest:
    """What `expand` takes from the command line."""

    manifests: Manifests
    """Documents and complaints are added to it."""
    namespace: Callable[[], str]
    """For documents that name none."""
    source_roots: Sequence[str]
    kustomize: Callable[[], str]
    """Returns the program's path, and may have to fetch it. So does `helm`."""
    helm: Callable[[], str]


async def expand(plane: ControlPlane | None, request: ExpansionRequest) -> Expansion:
    """Return what the input's deliveries would write and prune.

    Without a `plane`, the host is taken to hold nothing.
    """
    plane = plane and await plane.for_anyone()
    base = await stored.control_plane(plane) if plane else offline_snapshot()
    # The command reports what is wrong with these documents when it reads them itself.
    edits = Edits.read(Manifests(list(request.manifests.documents)), base, request.namespace)
    return await _Expander(plane, request, edits, base).run()


@dataclass
class _Expander:
    """One call of `expand`."""

    plane: ControlPlane | None
    request: ExpansionRequest
    edits: Edits
    base: HostSnapshot
    _builds: dict[DeliveryKey, Build] = field(default_factory=dict)
    _origins: dict[DeliveryKey, Document | str] = field(default_factory=dict)
    """Where each build comes from: its delivery, or the file that has its note."""
    _used: list[Document] = field(default_factory=list)
    _needs: dict[DeliveryKey, Callable[[Objects], Awaitable[NamespaceNeeds]]] = field(
        default_factory=dict
    )
    """Asked once all is built, since one build may have the Namespace of another's objects."""

    async def run(self) -> Expansion:
        manifests = self.request.manifests
        for source, text in manifests.build_notes if self.plane else ():
            self._add_printed(source, text)
        given = self._deliveries()
        checkouts = Checkouts.parse(self.request.source_roots, (each.key for each in given))
        for owner, document in given.items():
            try:
                if owner not in self._builds:
                    build = self._render if owner.resource == HELM_RELEASES else self._build
                    self._builds[owner] = await build(owner, document, checkouts)
                    self._origins[owner] = document
            except KubeFedError as error:
                manifests.refuse(document, error)
        # Only a release creates a namespace, which the others then widen.
        for owner in sorted(self._needs, key=lambda each: each.resource != HELM_RELEASES):
            await self._add_shared(owner, given[owner])
        builds = list(self._builds.values())
        objects, owners = await self._read_host(builds)
        rollouts = await self._read_rollouts(objects)
        unbuilt = given.keys() - self._builds.keys()
        simulated = simulate(builds, objects, owners, self.edits.types, rollouts, unbuilt)
        return self._apply(builds, simulated)

    def _deliveries(self) -> dict[DeliveryKey, Document]:
        """Return the input's deliveries. Of two with one name, the later counts."""
        manifests = self.request.manifests
        found: dict[DeliveryKey, Document] = {}
        for document in (each for each in manifests.documents if is_delivery(each.obj)):
            try:
                wrapping.check_metadata(document.obj)
                metadata = document.obj["metadata"]
                key = Key(metadata.get("namespace") or self.request.namespace(), metadata["name"])
                check_namespace(key.namespace, "metadata.namespace")
            except InvalidError as error:
                manifests.refuse(document, error)
                continue
            owner = DeliveryKey(document.obj["kind"], key)
            if owner in found:
                manifests.warn(found[owner], f"is given again at {document.where()}, which counts")
            found[owner] = document
        return found

    def _given_objects(self) -> dict[Address, Document]:
        """Return the input's federated objects."""
        given = self.edits.objects.items()
        return {Address(kind.federated, key): document for (kind, key), document in given}

    def _add_printed(self, source: str, text: str) -> None:
        """Take the output of `kubefedctl build` for a build, if all of it is here."""
        manifests = self.request.manifests
        try:
            note = BuildNote.parse(orjson.loads(text))
        except (InvalidError, orjson.JSONDecodeError):
            manifests.errors.append(
                Diagnostic(source, None, f"{BUILD_NOTE}: is damaged; build again")
            )
            return
        owner = DeliveryKey.parse(note.owner)
        items = {
            address: ownership.inheriting(_keyed(each.obj, address.key), disposable=False)
            for address, each in self._given_objects().items()
            if ownership.owner_of(each.obj) == owner and isinstance(each.obj.get("spec"), dict)
        }
        if note.owner and len(items) >= note.objects:
            self._builds[owner] = Build(note, items)
            self._origins[owner] = source
            return
        why = (
            f"has {len(items)} of the {note.objects} objects that {owner} builds"
            if note.owner
            else "was built without a FleetKustomization (`build -f`)"
        )
        manifests.warnings.append(Diagnostic(source, None, f"{why}, so no prune is shown"))

    async def _build(self, owner: DeliveryKey, document: Document, checkouts: Checkouts) -> Build:
        warn = partial(self.request.manifests.warn, document)
        obj = _keyed(document.obj, owner.key)
        spec = KustomizationSpec.read_strictly(obj)
        root = await self._root(owner, document, spec, checkouts)
        if spec.suspend:
            warn(_SUSPENDED)
        referenced = [
            await self._referenced(
                SECRETS if each.kind == SECRETS.kind else CONFIG_MAPS,
                Key(owner.namespace, each.name),
                "spec.postBuild.substituteFrom",
                optional=each.optional,
            )
            for each in (spec.post_build or PostBuild()).substitute_from or []
        ]
        placement = await self._placement(owner, spec, warn)
        types = list(self.edits.types)
        referenced += [each.obj for each in self.request.manifests.documents if _is(each.obj, CRDS)]
        loop = asyncio.get_running_loop()

        def host_crds(names: list[str]) -> list[Json]:
            return asyncio.run_coroutine_threadsafe(find_crds(self._find, names), loop).result()

        given = offline.LocalKustomization(
            obj, spec, placement, list(filter(None, referenced)), host_crds
        )
        host = self._prerequisites(owner, spec, types, warn)
        lookup_for = host.lookup if host else partial(offline.presuming_lookup, types, warn=warn)
        tree = Tree(root, filtered=False)
        try:
            tree.folder(spec.path)
        except FieldError as error:
            cure = "correct it, or pass --source-root"
            raise FieldError(error.path, f"{error.problem}, {root}; {cure}") from None
        items = await asyncio.to_thread(
            lambda: offline.compiled(
                tree, spec.path, given, lookup_for, self.request.kustomize(), warn
            )
        )
        self._add_types(document, types)
        if host:
            self._needs[owner] = partial(host.namespaces, items, placement, None)
        return Build(BuildNote.of(obj, spec, len(items)), items)

    async def _render(self, owner: DeliveryKey, document: Document, checkouts: Checkouts) -> Build:
        """Return the build of a FleetHelmRelease."""
        request = self.request
        warn = partial(request.manifests.warn, document)
        obj = _keyed(document.obj, owner.key)
        spec = HelmReleaseSpec.read_strictly(obj)
        if spec.suspend:
            warn(_SUSPENDED)
        local = None
        if spec.chart.repository is None:
            root = await self._root(owner, document, spec.chart, checkouts)
            local = charts.LocalChart(root.absolute(), spec.chart.path)
        elif self.plane and spec.chart.secret_ref:
            await charts.check_destination(self.plane, request.manifests, owner, spec.chart)
        programs = await asyncio.to_thread(
            lambda: Settings(kustomize=request.kustomize(), helm=request.helm())
        )
        fleet = ChartFleet.of(self.base, self.edits, self.plane)
        live = await self.plane.client.find(owner.resource, owner.key) if self.plane else None
        history, salts = await self._history(owner, live), await self._salts(owner, spec)
        undone = await self._undone(owner, live)
        release = charts.LocalRelease(
            owner,
            spec,
            fleet,
            self._referenced,
            programs,
            warn,
            history,
            salts,
            self.plane,
            undone,
        )
        types = list(self.edits.types)
        host = self._prerequisites(owner, spec, types, warn)
        lookup_for = host.lookup if host else partial(offline.presuming_lookup, types, warn=warn)
        items = await release.compiled(local, lookup_for)
        self._add_types(document, types)
        if host:
            home = spec.release(owner.key).namespace
            self._needs[owner] = partial(host.namespaces, items, spec.placement.to_json(), home)
        return Build(BuildNote.of(obj, spec, len(items)), items)

    async def _history(self, owner: DeliveryKey, live: Json | None) -> History:
        """Return which members have a FleetHelmRelease's chart already."""
        if (plane := self.plane) is None:
            return History()
        owned = [obj for kind in self.base.types for obj in await _owned(plane, kind, owner)]
        return History.of(dig(live, "status") or {}, owned)

    async def _undone(self, owner: DeliveryKey, live: Json | None) -> str | None:
        """Return the config digest of a FleetHelmRelease on the host, if it is undone."""
        digest: str | None = dig(live, "status", CONFIG_FIELD)
        with suppress(ForbiddenError):
            if self.plane and digest:
                key = rollout_key(owner.resource, owner.key, self.plane.namespace)
                rollout = await self.plane.client.find(ROLLOUTS, key)
                return digest if dig(rollout, "status", "phase") == Phase.UNDONE else None
        return None

    async def _salts(self, owner: DeliveryKey, spec: HelmReleaseSpec) -> list[str]:
        """Return the salts that the controller will use, or none if the caller cannot know them."""
        with suppress(ForbiddenError):
            if self.plane:
                return await read_salts(self.plane.client.find, owner.namespace, spec)
        return []

    def _prerequisites(
        self, owner: DeliveryKey, spec: DeliverySpec, types: list[FederatedType], warn: offline.Warn
    ) -> Prerequisites | None:
        if (plane := self.plane) is None:
            return None
        account = Key(owner.namespace, spec.service_account_name or "default")
        loop = asyncio.get_running_loop()
        return Prerequisites(plane, self.edits.applied_to(self.base), account, types, warn, loop)

    async def _add_shared(self, owner: DeliveryKey, document: Document) -> None:
        """Add the FederatedNamespaces that a run would create or widen, and nobody would own."""
        documents, given = self.request.manifests.documents, self._given_objects()
        built = {a: obj for each in self._builds.values() for a, obj in each.items.items()}
        declared = {a: obj for a, obj in built.items() if a.key.name not in BUILT_IN_NAMESPACES}
        needs = await self._needs[owner]({a: each.obj for a, each in given.items()} | declared)
        self._builds[owner] = self._builds[owner]._replace(items=needs.built)
        for address, obj in needs.shared.items():
            made = _product(document, obj)
            documents[:] = [*(each for each in documents if each is not given.get(address)), made]
            self.edits.objects[enabled_type(self.edits.types, obj), address.key] = made

    def _add_types(self, document: Document, types: list[FederatedType]) -> None:
        # What was presumed of a custom kind cannot be told from its federated object.
        self.request.manifests.documents += [
            _product(document, kind.manifest(self.base.system_namespace))
            for kind in types[len(self.edits.types) :]
        ]
        self.edits.types = types

    async def _root(
        self,
        owner: DeliveryKey,
        document: Document,
        spec: KustomizationSpec | ChartSpec,
        checkouts: Checkouts,
    ) -> Path:
        """Return the folder that stands for a Git repository or a Flux source."""
        warn = partial(self.request.manifests.warn, document)
        source = await self._git_source(owner, spec)
        url = dig(source, "url")
        root = checkouts.root(
            owner.key, document.source, url if isinstance(url, str) else None, warn
        )
        if pin := next((each for each in _PINS if dig(source, "ref", each)), None):
            warn(f"follows a {pin}, but is built from the files in {root} as they are")
        return root

    async def _git_source(self, owner: DeliveryKey, spec: KustomizationSpec | ChartSpec) -> object:
        """Return what has the repository's `url` and `ref`, if that can be known."""
        if spec.git:
            return spec.git.to_json()
        if (reference := spec.source_ref) and reference.kind == "GitRepository":
            key = Key(reference.namespace or owner.namespace, reference.name)
            with suppress(ApiError):
                if found := await find_source(self._find, reference.kind, key):
                    return dig(found[1], "spec")
        return None

    async def _placement(
        self, owner: DeliveryKey, spec: KustomizationSpec, warn: Callable[[Problem], None]
    ) -> Json | None:
        if spec.kube_config is None:
            return spec.placement.to_json() if spec.placement else None
        if self.plane is None:
            why = "only the host knows its member, so every member stands in"
            warn(Problem.at(("spec", "kubeConfig"), why))
            return {"clusterSelector": {}}
        reference = spec.kube_config.secret_ref
        where = "spec.kubeConfig.secretRef"
        secret = await self._referenced(SECRETS, Key(owner.namespace, reference.name), where)
        data = offline.data_of(secret or {}, where)
        return placement_by_kubeconfig(reference, data, self.base.clusters.values())

    async def _referenced(
        self, resource: Resource, key: Key, where: str, *, optional: bool = False
    ) -> Json | None:
        """Return the ConfigMap or Secret that the field `where` names."""
        what = f"{resource.kind} {key}"
        cure = "add it with another -f"
        try:
            found = await self._find(resource, key)
        except ApiError as error:
            raise FieldError(
                where, f"{what} cannot be read: {error}; get the right, or {cure}"
            ) from None
        if found is None and not optional:
            place = (
                "is neither in the files nor on the host" if self.plane else "is not in the files"
            )
            raise FieldError(where, f"{what} {place}; {cure}")
        return found

    async def _find(self, resource: Resource, key: Key) -> Json | None:
        """Return the input's object, else the host's."""
        if document := offline.document_of(self.request.manifests.documents, resource, key):
            self._used.append(document)
            return document.obj
        return await self.plane.client.find(resource, key) if self.plane else None

    async def _read_host(self, builds: list[Build]) -> tuple[Objects, dict[DeliveryKey, Json]]:
        """Return the objects that the builds name or own, and the deliveries concerned."""
        if (plane := self.plane) is None:
            return {}, {}
        objects: Objects = {}
        owners: dict[DeliveryKey, Json] = {}
        types = self.edits.types
        # The input may have another FederatedTypeConfig for a type.
        current = {kind.name: kind.federated for kind in types}

        async def read_owner(key: DeliveryKey) -> None:
            try:
                if found := await plane.client.find(key.resource, key.key):
                    owners[key] = found
            except ForbiddenError:
                owners[key] = {}

        async def read_owned(wanted: tuple[FederatedType, DeliveryKey]) -> None:
            for obj in await _owned(plane, *wanted):
                objects[Address(current[wanted[0].name], Key.of(obj))] = obj

        async def read(address: Address) -> None:
            if found := await plane.client.find(*address):
                objects[address] = found

        await for_each(self._builds, read_owner)
        await for_each(product(self.base.types, self._builds), read_owned)
        named = {address for each in builds for address in each.items}
        statuses = (owner.get("status") or {} for owner in owners.values())
        listed = {a for each in statuses for a in inventory.read(each, types) if a.type_in(types)}
        await for_each((named | listed) - objects.keys(), read)
        others = set(filter(None, map(ownership.owner_of, objects.values()))) - self._builds.keys()
        await for_each(others, read_owner)

        async def read_contents(inside: tuple[Resource, str]) -> None:
            with suppress(ApiError):  # at worst, one prune too many is shown
                for obj in await plane.client.items(*inside):
                    objects.setdefault(Address(inside[0], Key.of(obj)), obj)

        # Others' objects keep a Namespace or a CRD from being pruned, or disposable.
        kept = {address for each in builds if not each.note.disposable for address in each.items}
        outer = {*objects, *named} - kept
        inside = {each for address in outer for each in ownership.contents(address, types)}
        await for_each(inside, read_contents)
        return objects, owners

    async def _read_rollouts(self, objects: Objects) -> Mapping[Key, RolloutSnapshot]:
        """Return how far the builds' rollouts have come, if the caller may read that."""
        by_type: dict[FederatedType, dict[Key, Json]] = {}
        for address, obj in objects.items():
            kind = address.type_in(self.edits.types)
            if kind and ownership.owner_of(obj) in self._builds:
                by_type.setdefault(kind, {})[address.key] = obj
        if self.plane is None:
            return {}
        try:
            return (await with_rollouts(self.plane, replace(self.base, objects=by_type))).rollouts
        except ForbiddenError:
            return {}

    def _apply(self, builds: list[Build], simulated: SimulatedRuns) -> Expansion:
        """Put what the runs would write among the documents, in place of the builds' inputs."""
        manifests = self.request.manifests
        result = Expansion(
            findings=simulated.findings, notes=simulated.notes, ended_undos=simulated.ended_undos
        )
        for build in builds:
            origin = self._origins[build.owner]
            written = simulated.written.get(build.owner, {})
            failures = simulated.failures.get(build.owner, [])
            if isinstance(origin, Document):
                for failure in failures:
                    manifests.refuse(origin, failure)
                added = [_product(origin, _given(obj)) for obj in written.values()]
                result.built += added
            else:
                subject = f"{build.owner.kind} {build.owner.key.name}"
                manifests.errors += [Diagnostic(origin, None, f"{subject} {f}") for f in failures]
                printed = self._given_objects()
                self._used += [printed[address] for address in build.items]
                added = [replace(printed[at], obj=_given(obj)) for at, obj in written.items()]
            manifests.documents += added
            if pruned := simulated.pruned.get(build.owner):
                host = Manifests()
                host.add("the host", orjson.dumps(list(map(_given, pruned))))
                result.pruned += host.documents
            result.strategies[build.rollout_key] = build.note.rollout
        used = set(map(id, self._used))
        manifests.documents[:] = [each for each in manifests.documents if id(each) not in used]
        return result


async def _owned(plane: ControlPlane, kind: FederatedType, owner: DeliveryKey) -> list[Json]:
    """List what has the owner's labels: everywhere or, failing the right, in its namespace."""
    selector = owner.selector
    for namespace in ("", owner.namespace) if kind.federated.namespaced else ("",):
        with suppress(ForbiddenError):
            return await plane.client.items(kind.federated, namespace, selector)
    return []


def _is(obj: Json, resource: Resource) -> bool:
    return (group_of(obj), obj["kind"]) == (resource.group, resource.kind)


def _product(delivery: Document, obj: Json) -> Document:
    """Return a document for what a delivery has made, on the line that names its source."""
    return delivery.product(obj, "spec", "chart" if _is(delivery.obj, HELM_RELEASES) else "path")


def _keyed(obj: Json, key: Key) -> Json:
    return obj | {"metadata": obj["metadata"] | {"namespace": key.namespace}}


def _given(obj: Json) -> Json:
    """Return `obj` as a file would have it, without what the host adds."""
    parts = ("name", "namespace", "labels", "annotations")
    metadata = {part: obj["metadata"][part] for part in parts if obj["metadata"].get(part)}
    return {part: obj[part] for part in ("apiVersion", "kind", "spec")} | {"metadata": metadata}
