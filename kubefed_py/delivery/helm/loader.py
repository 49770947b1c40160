"""From a FleetHelmRelease's chart to its federated objects."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from kubefed_py.delivery.apply.enabling import member_connection
from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.builder import SourceRevision
from kubefed_py.delivery.helm import fleet, releases
from kubefed_py.delivery.helm.build import ChartBuild, ChartRequest, has_same_releases, secrets_in
from kubefed_py.delivery.helm.fleet import ChartMember
from kubefed_py.delivery.helm.models import HelmReleaseSpec, ValuesSource
from kubefed_py.delivery.helm.records import Answers, HelmRecords, RecordQuery
from kubefed_py.delivery.helm.releases import History
from kubefed_py.delivery.inputs import Find
from kubefed_py.delivery.loader import Loader
from kubefed_py.delivery.models import RunReason, StepError, failing_as
from kubefed_py.delivery.source.charts import ChartRepository
from kubefed_py.errors import some_of
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.reviews import may
from kubefed_py.objects import Json, Key

_REVEALING = ("secrets", "jobs.batch", "pods")


@dataclass(frozen=True)
class HelmReleaseLoader(Loader[HelmReleaseSpec]):
    """Renders a chart for each selected member."""

    members: Callable[[], Awaitable[list[ChartMember]]] = field(kw_only=True)
    history: Callable[[], Awaitable[History]] = field(kw_only=True)
    records: HelmRecords = field(kw_only=True)

    async def resolve(self) -> SourceRevision:
        chart = self.spec.chart
        if chart.repository is None:
            return await self._resolve_files(chart.source_ref, chart.git, "spec.chart")
        assert chart.name
        credentials = await self.inputs.credentials(chart.secret_ref, "spec.chart.secretRef")
        repository = ChartRepository(
            chart.repository, chart.name, chart.version, credentials, chart.insecure
        )
        return await self.builder.resolve(self.inputs.owner, repository, self.spec.timeout_seconds)

    async def load(self, source: SourceRevision, placement: Json | None) -> Objects:
        spec, owner = self.spec, self.inputs.owner
        texts = [await self._text(each) for each in spec.values_from or []]
        joined = await self.members()
        members = fleet.selected(joined, spec.placement)
        self.warnings.extend((*fleet.unprobed(members), *fleet.unmatched(spec, joined)))
        probed = [each for each in members if each.is_probed]
        history = await self.history()
        with failing_as(RunReason.BUILD_FAILED, "spec.valuesFrom: "):
            salts = await read_salts(self.inputs.host.client.find, owner.namespace, spec)
        request = ChartRequest(spec, spec.release(owner.key), texts, probed, history, salts)
        installed, failures = await self._ask(request)
        history = history.with_installed(installed)
        request = request._replace(history=history, unasked=sorted(failures))
        built = await self._build(source, request)
        if left_out := sorted(failures.keys() - releases.read(built.releases).keys()):
            self.awaited.extend(left_out)
            self.warnings.append(
                f"not rendered for {some_of(left_out)} until it says whether Helm has the release "
                f"there: {failures[left_out[0]]}"
            )
        self.status[releases.FIELD] = built.releases
        self.status[releases.CONFIG_FIELD] = built.config_digest
        self.warnings.extend(built.warnings)
        compiler = await self._compiler(built.objects, placement)
        compiler = replace(compiler, is_sensitive=spec.has_secret_values)
        with failing_as(RunReason.RECONCILIATION_FAILED):
            return await asyncio.to_thread(compiler.compile, built.objects)

    async def _ask(self, request: ChartRequest) -> Answers:
        """Return in which of the members that are new to the release Helm has installed it."""
        newcomers = request.newcomers
        query = RecordQuery(request.release.name, await self._searchable() if newcomers else ())
        connect = partial(member_connection, self.inputs.host)
        return await self.records.ask(query, newcomers, connect)

    async def _searchable(self) -> tuple[str, ...]:
        """Return the namespaces to look in, less those that are not the tenant's business."""
        wanted = self.spec.storage_namespaces(self.inputs.owner.key)
        if allowed := [each for each in wanted if await self._may_search(each)]:
            return tuple(allowed)
        problem = f"the account may deliver no Secret, Job or Pod to {wanted[0]}"
        cure = "let it, or list the members in spec.alreadyInstalled"
        raise StepError(RunReason.ACCESS_DENIED, f"spec.storageNamespace: {problem}; {cure}")

    async def _may_search(self, namespace: str) -> bool:
        """Whether it is the delivery's own, or the account could get at its Secrets anyway."""
        if namespace == self.inputs.owner.namespace:
            return True
        with failing_as(RunReason.RECONCILIATION_FAILED):
            for kind in (each for each in self.types if each.name in _REVEALING):
                if await may(
                    self.enabler.client, None, "create", kind.federated, Key(namespace, "")
                ):
                    return True
        return False

    async def _build(self, source: SourceRevision, request: ChartRequest) -> ChartBuild:
        """Return the chart's build. That the last one has been delivered causes no new one."""
        owner, given = self.inputs.owner, request.to_json()
        last = self.builder.last_build(owner, source)
        if last and last[0] | {"history": given["history"]} == given:
            built = await asyncio.to_thread(ChartBuild.read, last[1])
            if has_same_releases(request, built.releases):
                return built
        output = await self.builder.build(owner, source, given, self.spec.timeout_seconds)
        return await asyncio.to_thread(ChartBuild.read, output)

    async def _text(self, source: ValuesSource) -> str | None:
        """Return the text that an entry of `valuesFrom` names, or None if it may be missing."""
        is_secret = source.kind == SECRETS.kind
        where, reason = "spec.valuesFrom", RunReason.BUILD_FAILED
        resource = SECRETS if is_secret else CONFIG_MAPS
        data = await self.inputs.data(
            resource, source.name, where, reason, optional=source.optional
        )
        with failing_as(reason):
            text = source.text_in(data)
        if text and is_secret:
            self.secrets.extend(await asyncio.to_thread(secrets_in, source, text))
        return text


async def read_salts(find: Find, namespace: str, spec: HelmReleaseSpec) -> list[str]:
    """Return the UID of each Secret in `valuesFrom`, or "" for one that is missing."""
    named = {each.name for each in spec.values_from or [] if each.kind == SECRETS.kind}
    found = [await find(SECRETS, Key(namespace, name)) for name in sorted(named)]
    return [each["metadata"]["uid"] if each else "" for each in found]
