"""Rendering a FleetHelmRelease for a command, with the controller's own builder and its limits."""

import asyncio
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

import orjson

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS, MemberValues, values_json
from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.api.typeconfig import TYPE_CONFIGS
from kubefed_py.controlplane.plane import ControlPlane
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.compiling import Compiler
from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.builder import Builder, SourceRevision
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.helm.build import ChartBuild, ChartRequest, secrets_in
from kubefed_py.delivery.helm.fleet import ChartMember, selected, unmatched, unprobed
from kubefed_py.delivery.helm.models import ChartSpec, HelmReleaseSpec
from kubefed_py.delivery.helm.records import Answers, HelmRecords, RecordQuery
from kubefed_py.delivery.helm.releases import History
from kubefed_py.delivery.helm.staging import METADATA
from kubefed_py.delivery.helm.values import without_typed
from kubefed_py.delivery.models import DELIVERIES, HELM_RELEASES, DeliveryKey
from kubefed_py.delivery.preview import offline
from kubefed_py.delivery.preview.chart_fleet import ChartFleet
from kubefed_py.delivery.preview.simulation import BuildNote
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source.charts import ChartRepository
from kubefed_py.delivery.source.server import SECRET
from kubefed_py.errors import KubeFedError, some_of
from kubefed_py.federate import wrapping
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.connection import Connection
from kubefed_py.manifests.reader import Manifests, diagnose
from kubefed_py.objects import Json, Key, Resource, dig
from kubefed_py.preview.member_access import members_of
from kubefed_py.preview.scenario import Edits, offline_snapshot
from kubefed_py.redact import masked
from kubefed_py.status.cluster import is_ready

_EXAMPLE = "example"
_LABEL = re.compile(r"\$\{cluster\.labels\.([^}]+)\}")

LookupFor = Callable[[list[Json]], offline.TypeOf]


class Referenced(Protocol):
    """Returns the ConfigMap or Secret that the field `where` names."""

    async def __call__(
        self, resource: Resource, key: Key, where: str, *, optional: bool = False
    ) -> Json | None: ...


@dataclass(frozen=True)
class LocalChart:
    """A folder or an archive on this machine, in place of a chart's source."""

    root: Path
    path: str | None = None
    """The chart's folder in `root`."""
    filtered: bool = False
    revision: str = ""
    fingerprint: str = ""

    @classmethod
    def at(
        cls, path: Path, root: Path | None, chart: ChartSpec, warn: offline.Warn
    ) -> "LocalChart":
        """Return what the PATH of `kubefedctl build` holds."""
        if path.is_file():
            return cls(path.absolute(), filtered=True)
        if not path.is_dir():
            raise KubeFedError(f"{path}: does not exist; name a chart's folder or archive")
        if chart.repository:  # a packaged chart has nothing around it
            if not (path / METADATA).is_file():
                raise KubeFedError(f"{path}: has no {METADATA}; name the chart's folder")
            root = root or path
        tree, folder = offline.locate(path.resolve(), root, chart.path, warn, "spec.chart.path")
        return cls(tree.root, folder, filtered=bool(chart.repository))

    async def download(self, folder: Path) -> Path:
        """Return the folder itself, or a copy of the archive, which is unpacked beside it."""
        return self.root if self.root.is_dir() else shutil.copyfile(self.root, folder / "chart.tgz")


@dataclass(frozen=True)
class LocalRelease:
    """A FleetHelmRelease, and what stands in for the controller's view of the host."""

    owner: DeliveryKey
    spec: HelmReleaseSpec
    fleet: ChartFleet
    referenced: Referenced
    programs: Settings
    warn: offline.Warn
    history: History = field(default_factory=History)
    salts: Sequence[str] = ()
    plane: ControlPlane | None = None
    """With one, members are asked for Helm's records."""
    undone: str | None = None
    """The config digest of a release that is undone."""

    async def compiled(self, local: LocalChart | None, lookup_for: LookupFor) -> Objects:
        """Return the federated objects. Without `local`, the chart is fetched."""
        spec, texts, secrets = self.spec, [], []
        for each in spec.values_from or []:
            resource = SECRETS if each.kind == SECRETS.kind else CONFIG_MAPS
            data = await self._data(resource, each.name, "spec.valuesFrom", optional=each.optional)
            texts.append(text := each.text_in(data))
            if text and resource == SECRETS:
                secrets += secrets_in(each, text)
        builder = Builder(self.programs)
        source = local or await self._resolve(builder)
        if local:
            chart = spec.chart.model_copy(update={"repository": None, "path": local.path})
            spec = spec.model_copy(update={"chart": chart})
        request = ChartRequest(
            spec, spec.release(self.owner.key), texts, [], self.history, self.salts
        )
        render = self._for_example if self.fleet.members is None else self._for_fleet
        try:
            built = await render(builder, source, request)
            for warning in built.warnings:
                self.warn(masked(warning, secrets))
            type_of = await asyncio.to_thread(lookup_for, [each.obj for each in built.objects])
            compiler = Compiler(
                type_of, spec.placement.to_json(), self.owner, is_sensitive=spec.has_secret_values
            )
            return compiler.following(spec).compile(built.objects)
        except KubeFedError as error:
            raise KubeFedError(masked(str(error), secrets)) from None

    async def _resolve(self, builder: Builder) -> SourceRevision:
        chart = self.spec.chart
        assert chart.repository
        assert chart.name
        login = await self._data(SECRETS, chart.secret_ref.name, SECRET) if chart.secret_ref else {}
        repository = ChartRepository(
            chart.repository, chart.name, chart.version, login, chart.insecure
        )
        return await builder.resolve(self.owner, repository, self.spec.timeout_seconds)

    async def _for_fleet(
        self, builder: Builder, source: SourceRevision, request: ChartRequest
    ) -> ChartBuild:
        fleet = self.fleet
        placed = selected(fleet.members or [], self.spec.placement)
        members = list(filter(fleet.is_known, placed))
        waiting = unprobed([each for each in placed if not fleet.is_known(each)])
        request = request._replace(members=members)
        installed, failures = await self._ask([m for m in request.newcomers if m in fleet.joined])
        request = request._replace(history=request.history.with_installed(installed))
        built = await self._build(builder, source, request)
        for warning in (*waiting, *fleet.assumptions(members, reads_apis=built.reads_apis)):
            self.warn(warning)
        if built.config_digest == self.undone:
            self.warn("is undone and unchanged, so any change that is shown for it will wait")
        if built.reads_history and (unasked := sorted(failures)):
            self.warn(
                f"is shown as an install in {some_of(unasked)}, but a run first asks whether Helm "
                f"has the release there, and you could not: {failures[unasked[0]]}"
            )
        if built.reads_history and request.hides_values and request.history.releases:
            self.warn(
                "is shown as a new release in every member, with its hooks, though it may be none: "
                "you may not read the Secrets in spec.valuesFrom on the host"
            )
        for warning in unmatched(self.spec, fleet.members or []):
            self.warn(warning)
        return built

    async def _ask(self, members: Sequence[str]) -> Answers:
        """Return in which of these members Helm has installed the release."""
        if not (self.plane and members):
            return Answers([], {})
        access, own = await members_of(self.plane), self.owner.key
        ready = {
            Key.of(each).name for each in access.clusters if is_ready(each.get("status") or {})
        }

        async def connect(member: str) -> Connection:
            if member not in ready or access.connection is None:
                raise KubeFedError("it is not ready")
            return await access.connection(member)

        query = RecordQuery(self.spec.release(own).name, self.spec.storage_namespaces(own))
        return await HelmRecords().ask(query, members, connect)

    async def _for_example(
        self, builder: Builder, source: SourceRevision, request: ChartRequest
    ) -> ChartBuild:
        """Render for one imagined member, and leave the result free to go to any."""
        given = request.spec.values and without_typed(request.spec.values)
        spec = request.spec.model_copy(update={"overrides": None, "values": given})
        labels = _LABEL.findall(orjson.dumps([spec.values, request.texts]).decode())
        values = MemberValues(values_json(dict.fromkeys(request.value_keys, _EXAMPLE)))
        member = ChartMember(_EXAMPLE, dict.fromkeys(labels, _EXAMPLE), None, (), values)
        self.warn(
            f"is rendered once, for a member whose name and labels are {_EXAMPLE!r}, with Helm's "
            "default version and APIs, and without spec.overrides; for what members would "
            "really get, add their KubeFedClusters with -f"
        )
        built = await self._build(builder, source, request._replace(spec=spec, members=[member]))
        return built._replace(objects=list(map(_for_any_member, built.objects)))

    async def _build(
        self, builder: Builder, source: SourceRevision, request: ChartRequest
    ) -> ChartBuild:
        timeout = self.spec.timeout_seconds
        return ChartBuild.read(await builder.build(self.owner, source, request.to_json(), timeout))

    async def _data(
        self, resource: Resource, name: str, where: str, *, optional: bool = False
    ) -> Mapping[str, str]:
        key, what = Key(self.owner.namespace, name), f"{resource.kind} {name}"
        if (obj := await self.referenced(resource, key, where, optional=optional)) is None:
            return {}
        if dig(obj, "sops", "mac"):
            raise FieldError(where, f"{what} is encrypted; pipe `sops decrypt` to `-f -`")
        try:
            data = offline.data_of(obj, what)
        except InvalidError as error:
            raise FieldError(where, str(error)) from None
        # As the controller reads bytes that are no text.
        return {
            k: v.encode(errors="surrogateescape").decode(errors="replace") for k, v in data.items()
        }


async def build_release(
    path: Path | None, root: Path | None, files: Manifests, programs: Settings, warn: offline.Warn
) -> tuple[list[Json], BuildNote]:
    """Return the federated objects of the files' FleetHelmRelease, and the build's note."""
    found = [each for each in files.documents if each.obj["kind"] in DELIVERIES]
    if len(found) != 1:
        raise offline.not_one_delivery(len(found))
    document, base = found[0], offline_snapshot()
    # The files may hold anything else besides.
    kinds = (CLUSTERS.kind, TYPE_CONFIGS.kind)
    known = Manifests([each for each in files.documents if each.obj["kind"] in kinds])
    edits = Edits.read(known, base, lambda: names.SYSTEM_NAMESPACE)
    if known.errors:
        raise InvalidError(str(known.errors[0]))
    fleet = ChartFleet.of(base, edits, None)
    referenced = partial(_in_files, files)

    def warn_here(text: str) -> None:
        warn(str(diagnose(document, text)))

    try:
        wrapping.check_metadata(document.obj)
        wrapping.check_name(document.obj)
        metadata = document.obj["metadata"]
        obj = document.obj | {
            "metadata": metadata | {"namespace": metadata.get("namespace") or "default"}
        }
        spec = HelmReleaseSpec.read_strictly(obj)
        if path is None and spec.chart.repository is None:
            cure = "give the PATH of a checkout, or of the chart's folder"
            raise FieldError("spec.chart", f"is in Git or in a Flux source; {cure}")
        local = LocalChart.at(path, root, spec.chart, warn) if path else None
        release = LocalRelease(DeliveryKey.of(obj), spec, fleet, referenced, programs, warn_here)
        lookup_for = partial(offline.presuming_lookup, edits.types, warn=warn)
        objects = (await release.compiled(local, lookup_for)).values()
    except KubeFedError as error:
        raise KubeFedError(str(diagnose(document, error))) from None
    note = BuildNote.of(obj, spec, len(objects))
    return [ownership.inheriting(each, disposable=note.disposable) for each in objects], note


async def check_destination(
    plane: ControlPlane, files: Manifests, owner: DeliveryKey, chart: ChartSpec
) -> None:
    """Raise FieldError if the host's Secret would go to another server than it goes to now.

    The input may be a pull request that nobody has read yet.
    """
    assert chart.secret_ref
    key = Key(owner.namespace, chart.secret_ref.name)
    if offline.document_of(files.documents, SECRETS, key):
        return
    stored = await plane.client.items(HELM_RELEASES, key.namespace)
    charts = [dig(each, "spec", "chart") for each in stored]
    servers = {_server(each) for each in charts if dig(each, "secretRef", "name") == key.name}
    if servers and _server(chart.to_json()) not in servers:
        problem = f"the host uses Secret {key} for another server, so it is not sent to this one"
        raise FieldError(SECRET, f"{problem}; if the move is meant, add the Secret with another -f")


def _server(chart: Json) -> tuple[object, ...]:
    """Return all of a `spec.chart` that decides who gets its credentials."""
    return (*str(chart.get("repository")).split("/")[:3], bool(chart.get("insecure")))


async def _in_files(
    files: Manifests, resource: Resource, key: Key, where: str, *, optional: bool = False
) -> Json | None:
    document = offline.document_of(files.documents, resource, key)
    if document is None and not optional:
        cure = "add it with another -f"
        raise FieldError(where, f"{resource.kind} {key} is not in the files; {cure}")
    return document.obj if document else None


def _for_any_member(built: Built) -> Built:
    return built._replace(spec={k: v for k, v in (built.spec or {}).items() if k != "renderedFor"})
