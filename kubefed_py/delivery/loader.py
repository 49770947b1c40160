"""The first half of a run: from a FleetKustomization's source to its federated objects."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import orjson

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.inputs import Inputs, find_crds
from kubefed_py.delivery.kustomize.build import built_in_schema
from kubefed_py.delivery.kustomize.builder import Builder
from kubefed_py.delivery.models import KustomizationSpec, RunReason, failing_as
from kubefed_py.delivery.postbuild.fieldtypes import FieldTypes
from kubefed_py.delivery.postbuild.substitution import Built
from kubefed_py.delivery.source.artifact import Artifact
from kubefed_py.delivery.source.git import Commit
from kubefed_py.objects import Json, Key


@dataclass(frozen=True)
class ManifestLoader:
    """Fetches and builds one FleetKustomization's source. Every method raises StepError."""

    inputs: Inputs
    builder: Builder
    spec: KustomizationSpec
    types: Collection[FederatedType]
    secrets: list[str] = field(default_factory=list, repr=False)
    """The values that no message may quote. `load` adds each as soon as it is known."""

    async def resolve(self) -> Artifact | Commit:
        """Return the source's current revision."""
        spec = self.spec
        if spec.source_ref:
            return await self.inputs.artifact(spec.source_ref)
        assert spec.git
        repository = await self.inputs.repository(spec.git)
        return await self.builder.resolve(self._key, repository, spec.timeout_seconds)

    async def load(
        self, source: Artifact | Commit, placement: Json | None, rollout: Key
    ) -> Objects:
        """Return the federated objects of this revision. `rollout` is their FleetRollout's key."""
        spec = self.spec
        variables, secret = await self.inputs.variables(spec.post_build)
        self.secrets.extend((variables or {}).values())
        output = await self.builder.build(
            self._key, source, spec.recipe, variables, spec.timeout_seconds
        )
        objects = await asyncio.to_thread(lambda: list(map(Built.read, orjson.loads(output))))
        self.secrets.extend({value for each in objects for value in each.derived})
        type_of = partial(enabled_type, self.types)
        with failing_as(RunReason.BUILD_FAILED):
            field_types = FieldTypes(objects, type_of, built_in_schema)
            missing = await asyncio.to_thread(field_types.missing_crds)
            crds = await find_crds(self.inputs.host.client.find, missing)
            await asyncio.to_thread(field_types.apply, crds)
        released_by = str(rollout) if spec.rollout else None
        compiler = Compiler(
            type_of, placement, self._key, released_by=released_by, secret_variables=secret
        ).following(spec)
        with failing_as(RunReason.RECONCILIATION_FAILED):
            return await asyncio.to_thread(compiler.compile, objects)

    @property
    def _key(self) -> Key:
        return Key.of(self.inputs.obj)
