"""From a FleetKustomization's source to its federated objects."""

import asyncio
from dataclasses import replace

import orjson

from kubefed_py.api import names
from kubefed_py.api.cluster import CLUSTERS
from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.builder import SourceRevision
from kubefed_py.delivery.built import Built, without_skipped_hooks
from kubefed_py.delivery.inputs import find_crds
from kubefed_py.delivery.kustomize.build import built_in_schema
from kubefed_py.delivery.kustomize.kubeconfig import placement_by_kubeconfig
from kubefed_py.delivery.kustomize.models import KustomizationSpec
from kubefed_py.delivery.loader import Loader
from kubefed_py.delivery.models import RunReason, failing_as
from kubefed_py.delivery.postbuild.fieldtypes import FieldTypes
from kubefed_py.delivery.sops import keys
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.objects import Json


class KustomizationLoader(Loader[KustomizationSpec]):
    """Builds a folder with kustomize, and fills in its variables."""

    async def resolve(self) -> SourceRevision:
        return await self._resolve_files(self.spec.source_ref, self.spec.git, "spec")

    async def placement(self) -> Json | None:
        """Return the spec's own placement, or the member that `kubeConfig` names."""
        if self.spec.kube_config is None:
            return await super().placement()
        reference, host = self.spec.kube_config.secret_ref, self.inputs.host
        reason, field = RunReason.RECONCILIATION_FAILED, "spec.kubeConfig.secretRef"
        with failing_as(reason):
            data = await self.inputs.data(SECRETS, reference.name, field, reason)
            clusters = await host.client.items(CLUSTERS, host.system_namespace)
            return placement_by_kubeconfig(reference, data, clusters)

    async def load(self, source: SourceRevision, placement: Json | None) -> Objects:
        spec = self.spec
        variables, secret = await self._variables()
        self.secrets.extend((variables or {}).values())
        request = {
            "recipe": spec.recipe.to_json(),
            "variables": variables,
            "identities": await self._identities(),
        }
        output = await self.builder.build(self.inputs.owner, source, request, spec.timeout_seconds)
        objects = await asyncio.to_thread(lambda: list(map(Built.read, orjson.loads(output))))
        self.secrets.extend({value for each in objects for value in each.derived})
        for each in objects:
            if each.annotations and each.decrypted:
                self.decrypted[each.annotations[names.DECRYPTED_ANNOTATION]] = each.decrypted
        objects = without_skipped_hooks(objects, self.warnings.append)
        compiler = replace(await self._compiler(objects, placement), secret_variables=secret)
        with failing_as(RunReason.BUILD_FAILED):
            field_types = FieldTypes(objects, compiler.type_of, built_in_schema)
            missing = await asyncio.to_thread(field_types.missing_crds)
            crds = await find_crds(self.inputs.host.client.find, missing)
            await asyncio.to_thread(field_types.apply, crds)
        with failing_as(RunReason.RECONCILIATION_FAILED):
            return await asyncio.to_thread(compiler.compile, objects)

    async def _identities(self) -> list[str]:
        """Return the age identities: at least one with a `decryption`, and none without."""
        if not (self.spec.decryption and (reference := self.spec.decryption.secret_ref)):
            return []
        with failing_as(reason := RunReason.BUILD_FAILED):
            data = await self.inputs.data(SECRETS, reference.name, keys.FIELD, reason)
            return keys.identities_in(reference.name, data)

    async def _variables(self) -> tuple[dict[str, str] | None, set[str]]:
        """Return the variables, or None without a postBuild, and the names that a Secret has."""
        if (given := self.spec.post_build) is None:
            return None, set()
        read = []
        for each in given.substitute_from or []:
            data = await self.inputs.data(
                SECRETS if each.kind == SECRETS.kind else CONFIG_MAPS,
                each.name,
                "spec.postBuild.substituteFrom",
                RunReason.BUILD_FAILED,
                optional=each.optional,
                errors="surrogateescape",  # so that a build can refuse what is not text
            )
            read.append((each, data))
        return given.variables(read)
