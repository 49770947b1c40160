"""The first half of a run: from a delivery's source to its federated objects."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.controlplane.enabling import Enabling
from kubefed_py.delivery.apply.compiling import Compiler, enabled_type
from kubefed_py.delivery.apply.enabling import TypeEnabler
from kubefed_py.delivery.apply.inventory import Objects
from kubefed_py.delivery.builder import Builder, SourceRevision
from kubefed_py.delivery.built import Built
from kubefed_py.delivery.inputs import Inputs
from kubefed_py.delivery.models import DeliverySpec, Git, SourceReference
from kubefed_py.delivery.source.git import Repository
from kubefed_py.objects import Json, Key

Spec = TypeVar("Spec", bound=DeliverySpec, covariant=True)


@dataclass(frozen=True)
class Loader(ABC, Generic[Spec]):
    """Fetches and builds one delivery's source. Every method raises StepError."""

    inputs: Inputs
    builder: Builder
    spec: Spec
    types: Collection[FederatedType]
    rollout: Key
    """The key that its FleetRollout has, if it has one."""
    enabler: TypeEnabler
    secrets: list[str] = field(default_factory=list, repr=False)
    """The values that no message may quote. `load` adds each as soon as it is known."""
    warnings: list[str] = field(default_factory=list)
    """What `load` has to say in `status.warnings`."""
    decrypted: dict[str, Json] = field(default_factory=dict, repr=False)
    """What `load` has decrypted, for a `SourceWriter`."""
    status: Json = field(default_factory=dict)
    """The fields of status that hold once what `load` returned is being written."""
    awaited: list[str] = field(default_factory=list)
    """The members that `load` has left out for want of an answer, so that a run is due soon."""
    new_types: list[Enabling] = field(default_factory=list)
    """The types that `load` has presumed. They must be enabled before its objects are written."""

    @abstractmethod
    async def resolve(self) -> SourceRevision:
        """Return the source's current revision."""

    @abstractmethod
    async def load(self, source: SourceRevision, placement: Json | None) -> Objects:
        """Return the federated objects of this revision."""

    async def placement(self) -> Json | None:
        """Return the placement of the built objects."""
        return self.spec.placement.to_json() if self.spec.placement else None

    async def _resolve_files(
        self, reference: SourceReference | None, git: Git | None, where: str
    ) -> SourceRevision:
        """Return the revision of a Flux source or of a Git repository, named at `where`."""
        if reference:
            return await self.inputs.artifact(reference, where)
        assert git
        credentials = await self.inputs.credentials(git.secret_ref, f"{where}.git.secretRef")
        repository = Repository(git, credentials, f"{where}.git")
        return await self.builder.resolve(self.inputs.owner, repository, self.spec.timeout_seconds)

    async def _compiler(self, build: Sequence[Built], placement: Json | None) -> Compiler:
        """Return the compiler for a build. It also knows the types that the run may enable."""
        self.new_types[:] = await self.enabler.plan(self.types, [each.obj for each in build])
        types = [*self.types, *(each.kind for each in self.new_types)]
        return Compiler(
            partial(enabled_type, types),
            placement,
            self.inputs.owner,
            released_by=str(self.rollout) if self.spec.rollout else None,
        ).following(self.spec)
