"""FleetHelmRelease: a Helm chart, with values that may differ by member."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from kubefed_py.api.federated import PlacementSpec
from kubefed_py.api.model import FieldError, Model
from kubefed_py.api.selectors import LabelSelector, Selector
from kubefed_py.delivery.models import (
    DeliverySpec,
    Git,
    LocalReference,
    Name,
    Namespace,
    SourceReference,
    require_one,
)
from kubefed_py.objects import Key
from kubefed_py.plan.placement import refuse_choice

LONGEST_RELEASE_NAME = 53
MOST_OVERRIDES = 1000


class ChartSpec(Model):
    """Where the chart is: in a repository, in Git, or in a Flux source."""

    repository: Annotated[str, Field(pattern="^(https?|oci)://")] | None = None
    """The URL of a chart repository, or of the folder of an OCI registry that has the chart."""
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][-\w.]*(/[A-Za-z0-9][-\w.]*)*$")] | None = None
    """The chart's name in the repository."""
    version: str | None = None
    """With repository: a version, or a range such as 1.x. The default is the newest release."""
    secret_ref: LocalReference | None = None
    """With repository: has username and password, or ca.crt, tls.crt and tls.key."""
    insecure: bool = False
    """Reach an OCI registry over plain HTTP."""
    git: Git | None = None
    """In place of repository: a Git repository."""
    source_ref: SourceReference | None = None
    """In place of repository: a Flux source."""
    path: str | None = None
    """With git or sourceRef: the folder that has Chart.yaml."""
    values_files: list[str] | None = None
    """Files in the chart or its source, merged in order. They replace its values.yaml."""

    def check(self) -> None:
        require_one(
            "spec.chart", repository=self.repository, git=self.git, sourceRef=self.source_ref
        )
        if self.repository is None:
            misplaced = {"name": self.name, "version": self.version, "secretRef": self.secret_ref}
            cure = "is for a repository; with git or sourceRef, path names the chart"
        else:
            misplaced = {"path": self.path}
            cure = "is for git or sourceRef; in a repository, name names the chart"
        if field := next((name for name, value in misplaced.items() if value), None):
            raise FieldError(f"spec.chart.{field}", cure)
        if self.repository and not self.name:
            raise FieldError("spec.chart.name", "is required with repository")


class ValuesSource(LocalReference):
    """A key of a ConfigMap or Secret that holds values."""

    kind: Literal["ConfigMap", "Secret"]
    """The kind of object that holds the values."""
    values_key: str = "values.yaml"
    """The key that holds the values. The default is values.yaml."""
    target_path: Annotated[str, Field(max_length=250)] | None = None
    """Put the key's text at this path, as `helm --set` would. It overrides all other values."""
    literal: bool = False
    """With targetPath: take the text as it is."""
    optional: bool = False
    """Skip it if the object is missing."""

    def text_in(self, data: Mapping[str, str]) -> str | None:
        """Return the text in its object's `data`, or None if that is optional and missing."""
        text = data.get(self.values_key)
        if text is None and not self.optional:
            problem = f"{self.kind} {self.name} has no key {self.values_key}"
            raise FieldError("spec.valuesFrom", f"{problem}; add it, or set valuesKey")
        return text


class ValuesOverride(Model):
    """Values for some members."""

    cluster_selector: LabelSelector | None = None
    """The members that this entry applies to."""
    cluster_name: str | None = None
    """In place of clusterSelector. Such an entry applies after those that have a selector."""
    values: dict[str, Any]
    """The values to merge in for those members."""


class HelmReleaseSpec(DeliverySpec):
    """A chart, its values, and where to deliver it."""

    chart: ChartSpec
    placement: PlacementSpec
    """Which members receive the chart."""
    release_name: Annotated[Name, Field(max_length=LONGEST_RELEASE_NAME)] | None = None
    """The name of the Helm release. The default is this object's name."""
    storage_namespace: Namespace | None = None
    """Where members keep Helm's records.

    The default is the release's namespace, or this object's.
    """
    already_installed: PlacementSpec | None = None
    """Members that run the release, but have no Secret of Helm's for it. They skip the install."""
    values_from: list[ValuesSource] | None = None
    """ConfigMaps and Secrets in this namespace to read from. A later one wins."""
    values: dict[str, Any] | None = None
    """The chart's values, merged over valuesFrom. A string may hold ${cluster...} variables."""
    overrides: Annotated[list[ValuesOverride], Field(max_length=MOST_OVERRIDES)] | None = None
    """Merged in order over values, for the members that each selects."""

    def check(self) -> None:
        self.chart.check()
        for position, each in enumerate(self.overrides or []):
            where = f"spec.overrides[{position}]"
            require_one(where, clusterSelector=each.cluster_selector, clusterName=each.cluster_name)
            if each.cluster_selector:
                Selector.read(each.cluster_selector, f"{where}.clusterSelector")
        if self.already_installed:
            cure = "list or select the members that have the release"
            refuse_choice(self.already_installed, "spec.alreadyInstalled", cure)
        if self.already_installed and (selector := self.already_installed.cluster_selector):
            Selector.read(selector, "spec.alreadyInstalled.clusterSelector")
        super().check()

    @property
    def has_secret_values(self) -> bool:
        return any(each.kind == "Secret" for each in self.values_from or [])

    def release(self, own: Key) -> Key:
        """Return the release's namespace and name, given the FleetHelmRelease's."""
        name = self.release_name or shortened(own.name)
        return Key(self.target_namespace or own.namespace, name)

    def storage_namespaces(self, own: Key) -> tuple[str, ...]:
        """Return where its records may be: by Helm's default, or by Flux's."""
        defaults = dict.fromkeys((self.release(own).namespace, own.namespace))
        return (self.storage_namespace,) if self.storage_namespace else tuple(defaults)


def shortened(name: str) -> str:
    """Return a release name that Helm accepts, cut as Flux cuts it."""
    if len(name) <= LONGEST_RELEASE_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
