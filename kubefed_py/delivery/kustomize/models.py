"""FleetKustomization: Flux's Kustomization, with a placement and a rollout."""

from collections.abc import Iterable, Mapping
from typing import Literal

from kubefed_py.api.model import FieldError, Model
from kubefed_py.delivery.models import (
    DeliverySpec,
    Git,
    Interval,
    LocalReference,
    Recipe,
    SourceReference,
    require_one,
)


class VariableSource(LocalReference):
    """A ConfigMap or Secret whose keys are variables."""

    kind: Literal["ConfigMap", "Secret"]
    """The kind of object that holds the variables."""
    optional: bool = False
    """Treat a missing object as empty."""


class PostBuild(Model):
    """Variables to fill into the built manifests."""

    substitute: dict[str, str] | None = None
    """Values for ${name}. They win over those of substituteFrom."""
    substitute_from: list[VariableSource] | None = None
    """ConfigMaps and Secrets in this namespace to read from. A later one wins."""

    def variables(
        self, read: Iterable[tuple[VariableSource, Mapping[str, str]]]
    ) -> tuple[dict[str, str], set[str]]:
        """Return the variables, and the names that a Secret has, given each source's data."""
        variables: dict[str, str] = {}
        secret: set[str] = set()
        for source, data in read:
            variables |= data
            if source.kind == "Secret":
                secret.update(data)
        return variables | (self.substitute or {}), secret


class SecretKey(LocalReference):
    """A key of a Secret in the same namespace."""

    key: str | None = None
    """The key that holds the kubeconfig. The default is value, or else value.yaml."""


class KubeconfigReference(Model):
    """A kubeconfig, which names the one member to deliver to."""

    secret_ref: SecretKey


class Decryption(Model):
    """How to decrypt the files that SOPS has encrypted for age keys."""

    provider: str
    """It must be sops."""
    secret_ref: LocalReference | None = None
    """Required: a Secret in this namespace, with age identities in entries named *.agekey."""


class KustomizationSpec(Recipe, DeliverySpec):
    """A folder of a source, how to build it, and where to deliver it."""

    source_ref: SourceReference | None = None
    """A Flux source."""
    git: Git | None = None
    """In place of sourceRef: a repository that is fetched without Flux."""
    kube_config: KubeconfigReference | None = None
    """In place of placement: the joined member whose server this kubeconfig names."""
    prune: bool
    """Delete what has left the build."""
    interval: Interval
    """The time between a successful run and the next."""
    post_build: PostBuild | None = None
    decryption: Decryption | None = None
    """Decrypt the values of Secrets. They go into Secrets on the host, and no Federated* object."""

    def check(self) -> None:
        if self.decryption and self.decryption.provider != "sops":
            raise FieldError("spec.decryption.provider", "must be sops")
        if self.decryption and not self.decryption.secret_ref:
            cure = "name a Secret with an age key, as a cloud's KMS is not supported"
            raise FieldError("spec.decryption.secretRef", f"is required; {cure}")
        require_one("spec", sourceRef=self.source_ref, git=self.git)
        require_one("spec", placement=self.placement, kubeConfig=self.kube_config)
        super().check()
