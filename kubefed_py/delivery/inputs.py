"""What a run reads as the controller: sources, credentials, variables and dependencies."""

import base64
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from kubefed_py.api.crds import CRDS
from kubefed_py.api.typeconfig import plural_of
from kubefed_py.controllers.host import Host
from kubefed_py.delivery import expressions, results
from kubefed_py.delivery.models import (
    SOURCE_GROUP,
    DeliveryKey,
    DependencyReference,
    LocalReference,
    NotYetError,
    RunReason,
    SourceReference,
    StepError,
    failing_as,
)
from kubefed_py.delivery.settings import Settings
from kubefed_py.delivery.source.artifact import Artifact
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import ForbiddenError
from kubefed_py.objects import Json, Key, Resource, dig

_SOURCE_VERSIONS = ("v1", "v1beta2")

Find = Callable[[Resource, Key], Awaitable[Json | None]]
"""Returns an object, or None if it does not exist."""


@dataclass(frozen=True)
class Inputs:
    """Reads the objects that one delivery's spec refers to.

    Every method raises StepError, or another KubeFedError for the general reason.
    """

    host: Host
    settings: Settings
    obj: Json
    follow: Callable[[Resource], None]
    """Starts watching a type of Flux source."""

    @property
    def owner(self) -> DeliveryKey:
        return DeliveryKey.of(self.obj)

    async def artifact(self, reference: SourceReference, where: str) -> Artifact:
        """Return the artifact of the Flux source in the map at `where`, and follow its type."""
        kind = reference.kind
        key = Key(reference.namespace or self.owner.namespace, reference.name)
        self._check_namespace(key, f"{where}.sourceRef")
        problem = f"does not exist; create it, or use {where}.git, which needs no Flux"
        with failing_as(RunReason.ARTIFACT_FAILED, f"cannot read {kind} {key}: "):
            found = await find_source(self.host.client.find, kind, key)
        if found:
            resource, source = found
            self.follow(resource)
            if artifact := Artifact.of(source):
                return artifact
            problem = "has no artifact yet; see its status"
        raise NotYetError(RunReason.ARTIFACT_FAILED, f"{where}.sourceRef: {kind} {key} {problem}")

    async def credentials(self, reference: LocalReference | None, field: str) -> dict[str, str]:
        """Return the data of a source's Secret, if it has one."""
        if reference is None:
            return {}
        return await self.data(SECRETS, reference.name, field, RunReason.ARTIFACT_FAILED)

    async def check_dependencies(self, needed: list[DependencyReference], revision: str) -> None:
        """Raise NotYetError unless every dependency is ready for this revision."""
        others = [DeliveryKey.needed_by(self.obj, each.to_json()) for each in needed]
        for other in others:
            self._check_namespace(other.key, "spec.dependsOn")
        for position, other in enumerate(others):
            dependency = await self.find(other.resource, other.key, RunReason.DEPENDENCY_NOT_READY)
            if dependency and (expression := needed[position].ready_expr):
                problem = expressions.why_not_ready(expression, position, dependency, self.obj)
            else:
                problem = results.why_not_ready(dependency, self.obj, revision)
            if problem:
                raise NotYetError(
                    RunReason.DEPENDENCY_NOT_READY, f"the dependency {other} {problem}"
                )

    def _check_namespace(self, key: Key, field: str) -> None:
        if key.namespace != self.owner.namespace and not self.settings.allows_cross_namespace:
            cure = "move it here, or start the controller with --allow-cross-namespace-refs"
            raise StepError(
                RunReason.ACCESS_DENIED, f"{field}: {key} is in another namespace; {cure}"
            )

    async def find(self, resource: Resource, key: Key, reason: RunReason) -> Json | None:
        with failing_as(reason, f"cannot read {resource.kind} {key}: "):
            return await self.host.client.find(resource, key)

    async def data(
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
        found = await self.find(resource, Key(self.owner.namespace, name), reason)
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
