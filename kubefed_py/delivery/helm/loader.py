"""From a FleetHelmRelease's chart to its federated objects."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.builder import SourceRevision
from kubefed_py.delivery.helm import fleet, releases
from kubefed_py.delivery.helm.build import ChartBuild, ChartRequest, has_same_releases, secrets_in
from kubefed_py.delivery.helm.fleet import ChartMember
from kubefed_py.delivery.helm.models import HelmReleaseSpec, ValuesSource
from kubefed_py.delivery.helm.releases import History
from kubefed_py.delivery.inputs import Find
from kubefed_py.delivery.loader import Loader
from kubefed_py.delivery.models import RunReason, failing_as
from kubefed_py.delivery.source.charts import ChartRepository
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.objects import Json, Key


@dataclass(frozen=True)
class HelmReleaseLoader(Loader[HelmReleaseSpec]):
    """Renders a chart for each selected member."""

    members: Callable[[], Awaitable[list[ChartMember]]] = field(kw_only=True)
    history: Callable[[], Awaitable[History]] = field(kw_only=True)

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
        members = fleet.selected(await self.members(), spec.placement)
        self.warnings.extend(fleet.unprobed(members))
        probed = [each for each in members if each.is_probed]
        history = await self.history()
        with failing_as(RunReason.BUILD_FAILED, "spec.valuesFrom: "):
            salts = await read_salts(self.inputs.host.client.find, owner.namespace, spec)
        request = ChartRequest(spec, spec.release(owner.key), texts, probed, history, salts)
        built = await self._build(source, request)
        self.status[releases.FIELD] = built.releases
        self.warnings.extend(built.warnings)
        compiler = await self._compiler(built.objects, placement)
        compiler = replace(compiler, is_sensitive=spec.has_secret_values)
        with failing_as(RunReason.RECONCILIATION_FAILED):
            return await asyncio.to_thread(compiler.compile, built.objects)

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
