"""From a FleetHelmRelease's chart to its federated objects."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import orjson

from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.builder import SourceRevision
from kubefed_py.delivery.helm import fleet
from kubefed_py.delivery.helm.build import ChartRequest, secrets_in
from kubefed_py.delivery.helm.fleet import ChartMember
from kubefed_py.delivery.helm.models import HelmReleaseSpec, ValuesSource
from kubefed_py.delivery.loader import Loader
from kubefed_py.delivery.models import RunReason, StepError, failing_as
from kubefed_py.delivery.postbuild.substitution import Built
from kubefed_py.delivery.source.charts import ChartRepository
from kubefed_py.errors import some_of
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.objects import Json


@dataclass(frozen=True)
class HelmReleaseLoader(Loader[HelmReleaseSpec]):
    """Renders a chart for each selected member."""

    members: Callable[[], Awaitable[list[ChartMember]]] = field(kw_only=True)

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
        if unknown := [each.name for each in members if not each.is_probed]:
            self.warnings.append(f"not rendered for {some_of(unknown)} until it has been probed")
        probed = [each for each in members if each.is_probed]
        request = ChartRequest(spec, spec.release(owner.key), texts, probed)
        output = await self.builder.build(owner, source, request.to_json(), spec.timeout_seconds)
        rows, warnings = await asyncio.to_thread(orjson.loads, output)
        self.warnings.extend(warnings)
        built = list(map(Built.read, rows))
        compiler = await self._compiler(built, placement)
        compiler = replace(compiler, is_sensitive=spec.has_secret_values)
        with failing_as(RunReason.RECONCILIATION_FAILED):
            return await asyncio.to_thread(compiler.compile, built)

    async def _text(self, source: ValuesSource) -> str | None:
        """Return the text that an entry of `valuesFrom` names, or None if it may be missing."""
        is_secret = source.kind == SECRETS.kind
        where, reason = "spec.valuesFrom", RunReason.BUILD_FAILED
        resource = SECRETS if is_secret else CONFIG_MAPS
        data = await self.inputs.data(
            resource, source.name, where, reason, optional=source.optional
        )
        text = data.get(source.values_key)
        if text is None and not source.optional:
            problem = f"{source.kind} {source.name} has no key {source.values_key}"
            raise StepError(reason, f"{where}: {problem}; add it, or set valuesKey")
        if text and is_secret:
            self.secrets.extend(await asyncio.to_thread(secrets_in, source, text))
        return text
