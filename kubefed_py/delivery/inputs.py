"""What a run reads as the controller: sources, credentials, variables and dependencies."""

import base64
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from yarl import URL

from kubefed_py.api.cluster import CLUSTERS, server_url
from kubefed_py.api.crds import CRDS
from kubefed_py.api.model import FieldError
from kubefed_py.api.typeconfig import plural_of
from kubefed_py.controllers.host import Host
from kubefed_py.delivery import expressions, results
from kubefed_py.delivery.models import (
    KUSTOMIZATIONS,
    SOURCE_GROUP,
    DependencyReference,
    Git,
    KustomizationSpec,
    NamespacedReference,
    NotYetError,
    PostBuild,
    RunReason,
    SecretKey,
    SourceReference,
    StepError,
    failing_as,
)
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source.artifact import Artifact
from kubefed_py.delivery.source.git import Repository
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Json, Key, Resource, dig

_SOURCE_VERSIONS = ("v1", "v1beta2")

Find = Callable[[Resource, Key], Awaitable[Json | None]]
"""Returns an object, or None if it does not exist."""


@dataclass(frozen=True)
class Inputs:
    """Reads the objects that one FleetKustomization's spec refers to.

    Every method raises StepError, or another KubeFedError for the general reason.
    """

    host: Host
    settings: Settings
    obj: Json
    follow: Callable[[Resource], None]
    """Starts watching a type of Flux source."""

    async def artifact(self, reference: SourceReference) -> Artifact:
        """Return a Flux source's artifact, and follow its type once the host serves that."""
        kind = reference.kind
        key = self._key(reference, "spec.sourceRef")
        problem = "does not exist; create it, or use spec.git, which needs no Flux"
        with failing_as(RunReason.ARTIFACT_FAILED, f"cannot read {kind} {key}: "):
            found = await find_source(self.host.client.find, kind, key)
        if found:
            resource, source = found
            self.follow(resource)
            if artifact := Artifact.of(source):
                return artifact
            problem = "has no artifact yet; see its status"
        raise NotYetError(RunReason.ARTIFACT_FAILED, f"spec.sourceRef: {kind} {key} {problem}")

    async def repository(self, git: Git) -> Repository:
        if git.secret_ref is None:
            return Repository(git, {})
        name, field = git.secret_ref.name, "spec.git.secretRef"
        return Repository(git, await self._data(SECRETS, name, field, RunReason.ARTIFACT_FAILED))

    async def check_dependencies(self, needed: list[DependencyReference], revision: str) -> None:
        """Raise NotYetError unless every dependency is ready for this revision."""
        for position, key in enumerate([self._key(each, "spec.dependsOn") for each in needed]):
            dependency = await self._find(KUSTOMIZATIONS, key, RunReason.DEPENDENCY_NOT_READY)
            if dependency and (expression := needed[position].ready_expr):
                problem = expressions.why_not_ready(expression, position, dependency, self.obj)
            else:
                problem = results.why_not_ready(dependency, self.obj, revision)
            if problem:
                raise NotYetError(RunReason.DEPENDENCY_NOT_READY, f"the dependency {key} {problem}")

    async def variables(self, given: PostBuild | None) -> tuple[dict[str, str] | None, set[str]]:
        """Return the variables, or None without a postBuild, and the names that a Secret has."""
        if given is None:
            return None, set()
        read = []
        for each in given.substitute_from or []:
            data = await self._data(
                SECRETS if each.kind == SECRETS.kind else CONFIG_MAPS,
                each.name,
                "spec.postBuild.substituteFrom",
                RunReason.BUILD_FAILED,
                optional=each.optional,
                errors="surrogateescape",  # so that a build can refuse what is not text
            )
            read.append((each, data))
        return given.variables(read)

    async def placement(self, spec: KustomizationSpec) -> Json | None:
        """Return the build's placement: the spec's own, or the member that `kubeConfig` names."""
        if spec.kube_config is None:
            return spec.placement.to_json() if spec.placement else None
        reference = spec.kube_config.secret_ref
        reason = RunReason.RECONCILIATION_FAILED
        with failing_as(reason):
            data = await self._data(SECRETS, reference.name, "spec.kubeConfig.secretRef", reason)
            clusters = await self.host.client.items(CLUSTERS, self.host.system_namespace)
            return placement_by_kubeconfig(reference, data, clusters)

    def _key(self, reference: NamespacedReference, field: str) -> Key:
        """Return the key of what `reference` names, if its namespace is allowed."""
        home = Key.of(self.obj).namespace
        key = Key(reference.namespace or home, reference.name)
        if key.namespace != home and not self.settings.allows_cross_namespace:
            cure = "move it here, or start the controller with --allow-cross-namespace-refs"
            raise StepError(
                RunReason.ACCESS_DENIED, f"{field}: {key} is in another namespace; {cure}"
            )
        return key

    async def _find(self, resource: Resource, key: Key, reason: RunReason) -> Json | None:
        with failing_as(reason, f"cannot read {resource.kind} {key}: "):
            return await self.host.client.find(resource, key)

    async def _data(
        self,
        resource: Resource,
        name: str,
        field: str,
        reason: RunReason,
        *,
        optional: bool = False,
        errors: str = "replace",
    ) -> dict[str, str]:
        """Return the decoded data of a ConfigMap or Secret in the same namespace."""
        found = await self._find(resource, Key(Key.of(self.obj).namespace, name), reason)
        if found is None and not optional:
            raise StepError(reason, f"{field}: {resource.kind} {name} does not exist; create it")
        data: dict[str, str] = dig(found, "data") or {}
        if resource.kind == SECRETS.kind:
            return {k: base64.b64decode(v or "").decode(errors=errors) for k, v in data.items()}
        return data


async def find_source(find: Find, kind: str, key: Key) -> tuple[Resource, Json] | None:
    """Return a Flux source, with its type in the newest version that the host serves."""
    for version in _SOURCE_VERSIONS:
        resource = Resource(SOURCE_GROUP, version, plural_of(kind), kind)
        if source := await find(resource, key):
            return resource, source
    return None


async def find_crds(find: Find, names: Iterable[str]) -> list[Json]:
    """Return the CRDs of these names that exist, and that the caller may read."""
    found = []
    for name in names:
        prefix = f"cannot read {CRDS.kind} {name}: "
        with failing_as(RunReason.BUILD_FAILED, prefix), suppress(ForbiddenError):
            found.append(await find(CRDS, Key("", name)))
    return [crd for crd in found if crd]


def placement_by_kubeconfig(
    reference: SecretKey, data: Mapping[str, str], clusters: Iterable[Json]
) -> Json:
    """Return a placement on the member that has the server of the kubeconfig in a Secret's `data`.

    Its credentials are never used.
    """
    field = "spec.kubeConfig.secretRef"
    keys = [reference.key] if reference.key else ["value", "value.yaml"]
    what = f"Secret {reference.name}"
    if not (text := next(filter(None, map(data.get, keys)), None)):
        raise FieldError(field, f"{what} has no key {' or '.join(keys)}; add it")
    kubeconfig = Kubeconfig.parse(text.encode(), f"{field}: {what}")
    address = _address(kubeconfig.entries()[0].get("server"))
    for cluster in clusters:
        if address and _address(dig(cluster, "spec", "apiEndpoint")) == address:
            return {"clusters": [{"name": Key.of(cluster).name}]}
    join = f"kubefedctl join NAME --cluster-context {kubeconfig.context_name()}"
    raise FieldError(field, f"{what} names a server that is not joined; run `{join}`")


def _address(server: object) -> tuple[object, ...] | None:
    try:
        url = URL(server_url(server)) if isinstance(server, str) else None
        return (url.scheme, url.host, url.port, url.path) if url else None
    except ValueError:
        return None
