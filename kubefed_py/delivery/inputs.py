"""What a run reads as the controller: sources, credentials, variables and dependencies."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

from yarl import URL

from kubefed_py.api.cluster import CLUSTERS, server_url
from kubefed_py.controllers.host import Host
from kubefed_py.delivery.artifact import Artifact
from kubefed_py.delivery.git import Repository
from kubefed_py.delivery.models import (
    KUSTOMIZATIONS,
    SOURCE_GROUP,
    Git,
    KustomizationSpec,
    NotYetError,
    PostBuild,
    Reason,
    Reference,
    SecretKey,
    SourceReference,
    StepError,
)
from kubefed_py.delivery.rules import verdicts
from kubefed_py.delivery.settings import Settings
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.errors import RequestError
from kubefed_py.kube.kubeconfig import Kubeconfig
from kubefed_py.objects import Json, Key, Resource, dig

_SOURCE_PLURALS = {
    "GitRepository": "gitrepositories",
    "OCIRepository": "ocirepositories",
    "Bucket": "buckets",
}
_SOURCE_VERSIONS = ("v1", "v1beta2")


@dataclass(frozen=True)
class Inputs:
    """Every method raises StepError, or another KubeFedError for the general reason."""

    host: Host
    settings: Settings
    obj: Json

    async def artifact(
        self, reference: SourceReference, follow: Callable[[Resource], None]
    ) -> Artifact:
        """`follow` is told the type, once the host is known to serve it."""
        kind, key = reference.kind, self._key(reference, "spec.sourceRef")
        problem = "does not exist; create it, or use spec.git, which needs no Flux"
        for version in _SOURCE_VERSIONS:
            resource = Resource(SOURCE_GROUP, version, _SOURCE_PLURALS[kind], kind)
            if source := await self._find(resource, key, Reason.ARTIFACT_FAILED):
                follow(resource)
                if artifact := Artifact.of(source):
                    return artifact
                problem = "has no artifact yet; see its status"
                break
        raise NotYetError(Reason.ARTIFACT_FAILED, f"spec.sourceRef: {kind} {key} {problem}")

    async def repository(self, git: Git) -> Repository:
        if git.secret_ref is None:
            return Repository(git, {})
        name, field = git.secret_ref.name, "spec.git.secretRef"
        return Repository(git, await self._data(SECRETS, name, field, Reason.ARTIFACT_FAILED))

    async def check_dependencies(self, references: list[Reference], revision: str) -> None:
        for key in [self._key(each, "spec.dependsOn") for each in references]:
            dependency = await self._find(KUSTOMIZATIONS, key, Reason.DEPENDENCY_NOT_READY)
            if problem := verdicts.why_not_ready(dependency, self.obj, revision):
                raise NotYetError(Reason.DEPENDENCY_NOT_READY, f"the dependency {key} {problem}")

    async def variables(self, given: PostBuild) -> tuple[dict[str, str], set[str]]:
        """Return the variables, and the names of those that a Secret has."""
        variables: dict[str, str] = {}
        secret: set[str] = set()
        for each in given.substitute_from or []:
            data = await self._data(
                SECRETS if each.kind == SECRETS.kind else CONFIG_MAPS,
                each.name,
                "spec.postBuild.substituteFrom",
                Reason.BUILD_FAILED,
                optional=each.optional,
            )
            variables |= data
            secret.update(data if each.kind == SECRETS.kind else ())
        return variables | (given.substitute or {}), secret

    async def placement(self, spec: KustomizationSpec) -> Json | None:
        if spec.kube_config:
            return {"clusters": [{"name": await self._member(spec.kube_config.secret_ref)}]}
        return spec.placement.to_json() if spec.placement else None

    async def _member(self, reference: SecretKey) -> str:
        """Only the kubeconfig's address is used, and never its credentials."""
        field, reason = "spec.kubeConfig.secretRef", Reason.RECONCILIATION_FAILED
        data = await self._data(SECRETS, reference.name, field, reason)
        keys = [reference.key] if reference.key else ["value", "value.yaml"]
        where = f"{field}: Secret {reference.name}"
        if not (text := next(filter(None, map(data.get, keys)), None)):
            raise StepError(reason, f"{where} has no key {' or '.join(keys)}; add it")
        kubeconfig = Kubeconfig.parse(text.encode(), where)
        address = _address(kubeconfig.entries()[0].get("server"))
        for cluster in await self.host.client.items(CLUSTERS, self.host.system_namespace):
            if address and _address(dig(cluster, "spec", "apiEndpoint")) == address:
                return Key.of(cluster).name
        join = f"kubefedctl join NAME --cluster-context {kubeconfig.context_name()}"
        raise StepError(reason, f"{where} names a server that is not joined; run `{join}`")

    def _key(self, reference: Reference, field: str) -> Key:
        home = Key.of(self.obj).namespace
        key = Key(reference.namespace or home, reference.name)
        if key.namespace != home and not self.settings.allows_cross_namespace:
            cure = "move it here, or start the controller with --allow-cross-namespace-refs"
            raise StepError(Reason.ACCESS_DENIED, f"{field}: {key} is in another namespace; {cure}")
        return key

    async def _find(self, resource: Resource, key: Key, reason: Reason) -> Json | None:
        try:
            return await self.host.client.find(resource, key)
        except RequestError as error:
            raise StepError(reason, f"cannot read {resource.kind} {key}: {error}") from None

    async def _data(
        self, resource: Resource, name: str, field: str, reason: Reason, *, optional: bool = False
    ) -> dict[str, str]:
        found = await self._find(resource, Key(Key.of(self.obj).namespace, name), reason)
        if found is None and not optional:
            raise StepError(reason, f"{field}: {resource.kind} {name} does not exist; create it")
        data: dict[str, str] = dig(found, "data") or {}
        if resource is SECRETS:
            return {k: base64.b64decode(v or "").decode(errors="replace") for k, v in data.items()}
        return data


def _address(server: object) -> tuple[object, ...] | None:
    try:
        url = URL(server_url(server)) if isinstance(server, str) else None
        return (url.scheme, url.host, url.port, url.path) if url else None
    except ValueError:
        return None
