"""Flux's HelmRelease and the sources of its chart, as far as `convert` reads them."""

from typing import Any, Literal

from pydantic import Field

from kubefed_py.api.model import Duration, Model
from kubefed_py.delivery.helm.models import ValuesSource
from kubefed_py.delivery.ignoring import IgnoreRule, TargetSelector
from kubefed_py.delivery.models import (
    CommonMetadata,
    Image,
    LocalReference,
    NamespacedReference,
    Patch,
)
from kubefed_py.objects import Json


class FluxSourceReference(NamespacedReference):
    """The source of a chart."""

    kind: Literal["HelmRepository", "GitRepository", "Bucket"]
    api_version: str | None = None


class ChartReference(NamespacedReference):
    """A source that is one chart."""

    kind: Literal["OCIRepository", "HelmChart", "ExternalArtifact"]
    api_version: str | None = None


class HelmChartSpec(Model):
    """The spec of a HelmChart, or of the template for one."""

    chart: str
    version: str | None = None
    source_ref: FluxSourceReference
    interval: str | None = None
    reconcile_strategy: Literal["ChartVersion", "Revision"] = "ChartVersion"
    values_file: str | None = None
    values_files: list[str] | None = None
    ignore_missing_values_files: bool = False
    verify: Json | None = None
    suspend: bool = False


class HelmChartTemplate(Model):
    """A HelmRelease's `spec.chart`."""

    metadata: Json | None = None
    spec: HelmChartSpec


class OCIReference(Model):
    """Which artifact an OCIRepository follows. Each field beats the next."""

    digest: str | None = None
    semver: str | None = None
    tag: str = "latest"
    semver_filter: str | None = None


class RepositorySpec(Model):
    """The spec of a HelmRepository or of an OCIRepository."""

    url: str
    secret_ref: LocalReference | None = None
    cert_secret_ref: LocalReference | None = None
    proxy_secret_ref: LocalReference | None = None
    service_account_name: str | None = None
    provider: str = "generic"
    pass_credentials: bool = False
    insecure: bool = False
    suspend: bool = False
    verify: Json | None = None
    ref: OCIReference = OCIReference()
    # These do not change which chart it is.
    type: str | None = None
    interval: str | None = None
    timeout: str | None = None
    access_from: Json | None = None
    layer_selector: Json | None = None
    ignore: str | None = None


class Action(Model):
    """A HelmRelease's `install` or `upgrade`."""

    timeout: Duration | None = None
    strategy: Json | None = None
    remediation: Json | None = None
    disable_take_ownership: bool = False
    disable_wait: bool = False
    disable_wait_for_jobs: bool = False
    disable_hooks: bool = False
    disable_open_api_validation: bool = Field(False, alias="disableOpenAPIValidation")
    disable_schema_validation: bool = False
    replace: bool = False
    skip_crds: bool = Field(False, alias="skipCRDs")
    crds: Literal["Skip", "Create", "CreateReplace"] | None = None
    create_namespace: bool = False
    server_side_apply: bool | str | None = None
    force: bool = False
    preserve_values: bool = False
    cleanup_on_fail: bool = False
    chart_name_change_strategy: str | None = None


class JsonPatch(Model):
    """An entry of `patchesJson6902`, which v2 no longer has."""

    patch: list[Json]
    target: TargetSelector


class Kustomize(Model):
    """The edits of one post-renderer."""

    patches: list[Patch] | None = None
    patches_strategic_merge: list[Json] | None = None
    patches_json6902: list[JsonPatch] | None = None
    images: list[Image] | None = None


class PostRenderer(Model):
    """An entry of `postRenderers`."""

    kustomize: Kustomize = Kustomize()


class DriftDetection(Model):
    """Whether Flux repairs drift, and in which fields it does not."""

    mode: Literal["enabled", "warn", "disabled"] = "disabled"
    ignore: list[IgnoreRule] | None = None


class KubeConfig(Model):
    """The cluster that a HelmRelease installs into."""

    secret_ref: Json | None = None
    config_map_ref: Json | None = None


class FluxReleaseSpec(Model):
    """The spec of a HelmRelease, in v2, v2beta2 or v2beta1."""

    chart: HelmChartTemplate | None = None
    chart_ref: ChartReference | None = None
    kube_config: KubeConfig | None = None
    release_name: str | None = None
    target_namespace: str | None = None
    timeout: Duration = "5m"
    drift_detection: DriftDetection = DriftDetection()
    install: Action = Action()
    upgrade: Action = Action()
    test: Json | None = None
    rollback: Json | None = None
    uninstall: Json | None = None
    values: dict[str, Any] | None = None
    post_renderers: list[PostRenderer] | None = None
    post_render_strategy: str | None = None
    # These are carried over as they are.
    interval: Any = None
    suspend: bool = False
    service_account_name: str | None = None
    storage_namespace: str | None = None
    depends_on: list[Json] | None = None
    values_from: list[ValuesSource] | None = None
    common_metadata: CommonMetadata | None = None
    health_check_exprs: Any = None
    placement: Any = None
    # These concern only Helm's own records and client.
    max_history: int | None = None
    persistent_client: bool | None = None
    wait_strategy: Json | None = None
