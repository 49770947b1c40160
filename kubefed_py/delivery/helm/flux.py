"""Flux's HelmReleases, with their repositories, as FleetHelmReleases."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from kubefed_py.api.model import FieldError, InvalidError, Model, Problem, field_path, seconds
from kubefed_py.delivery.flux import about, carried_metadata
from kubefed_py.delivery.helm import values
from kubefed_py.delivery.helm.flux_models import (
    ChartReference,
    FluxReleaseSpec,
    FluxSourceReference,
    HelmChartSpec,
    RepositorySpec,
)
from kubefed_py.delivery.helm.models import HelmReleaseSpec, shortened
from kubefed_py.delivery.models import HELM_RELEASES, SOURCE_GROUP, require_one
from kubefed_py.delivery.source import versions
from kubefed_py.federate import wrapping
from kubefed_py.fields.unknown import refuse_unknown
from kubefed_py.objects import Json, dig, group_of

HELM_GROUP = "helm.toolkit.fluxcd.io"
_VERSIONS = ("v2", "v2beta2", "v2beta1")
_CARRIED = (
    "interval",
    "suspend",
    "serviceAccountName",
    "targetNamespace",
    "storageNamespace",
    "dependsOn",
    "valuesFrom",
    "commonMetadata",
    "healthCheckExprs",
)
_PATCH_OUT = "remove it, and turn them off in the values or delete them with a patch"
# The fields of `install` and `upgrade` that would change what members get, and those that differ.
_REFUSED = {
    "disableHooks": f"hooks always run; {_PATCH_OUT}",
    "skipCRDs": f"a chart's CRDs are always delivered; {_PATCH_OUT}",
    "preserveValues": "no earlier values are kept; remove it, and write them all in spec.values",
    "disableTakeOwnership": "existing objects are adopted; remove it, and check with `diff`",
}
_DIFFERENT = {
    "remediation": "nothing is rolled back or uninstalled on failure; see spec.rollout",
    "cleanupOnFail": "nothing is deleted on failure",
    "disableSchemaValidation": "values are always checked against the chart's schema",
    "disableWaitForJobs": "spec.wait waits for Jobs too",
    "force": "is left out; spec.force would recreate a copy whose immutable field changes",
}

Warn = Callable[[str | Problem], None]
Spec = TypeVar("Spec", bound=Model)


@dataclass
class ReleaseConverter:
    """Converts HelmReleases, and remembers which of the input's sources it has folded into them."""

    objects: Sequence[Json]
    """The whole input."""
    _folded: set[int] = field(default_factory=set)

    def convert(self, obj: Json, warn: Warn) -> list[Json]:
        """Return a HelmRelease as a FleetHelmRelease, and warn of what will differ."""
        if obj["kind"] != "HelmRelease":
            raise FieldError("kind", f"{HELM_GROUP} has only HelmRelease")
        if obj["apiVersion"].rpartition("/")[2] not in _VERSIONS:
            raise FieldError("apiVersion", f"must end in {' or '.join(_VERSIONS)}")
        wrapping.check_metadata(obj)
        wrapping.check_name(obj)
        given, namespace = _read_strictly(FluxReleaseSpec, obj), obj["metadata"].get("namespace")
        require_one("spec", chart=given.chart, chartRef=given.chart_ref)
        _check_actions(given)
        finder = _ChartFinder(self.objects, namespace)
        spec = {
            "chart": finder.chart_of(given),
            "releaseName": shortened(given.release_name or _default_name(obj, given)),
            "placement": given.placement or _placement(given),
            **{name: obj["spec"].get(name) for name in _CARRIED},
            "timeout": max(
                (each.timeout or given.timeout for each in (given.install, given.upgrade)),
                key=seconds,
            ),
            "wait": not (given.install.disable_wait or given.upgrade.disable_wait),
            "values": values.escaped(given.values),
            **_edits(given),
            "ignore": dig(obj, "spec", "driftDetection", "ignore"),
        }
        converted = {
            "apiVersion": HELM_RELEASES.api_version,
            "kind": HELM_RELEASES.kind,
            "metadata": carried_metadata(obj["metadata"]),
            "spec": _given_only(spec),
        }
        parsed = HelmReleaseSpec.read_strictly(converted)
        self._folded.update(map(id, finder.folded))
        for difference in (*finder.differences, *_differences(given, parsed, namespace)):
            warn(difference)
        return [converted]

    def without_folded(self, results: Sequence[Json]) -> list[Json]:
        """Return the results, less the sources that were folded in and that none still names."""
        left = [each for each in results if id(each) not in self._folded]
        named = {reference for each in left for reference in _references(each)}
        return [
            each for each in results if id(each) not in self._folded or _describe(each) in named
        ]


@dataclass
class _ChartFinder:
    """Follows one HelmRelease's references to its `spec.chart`."""

    _objects: Sequence[Json]
    _namespace: str | None
    folded: list[Json] = field(default_factory=list)
    """The sources that the result no longer needs."""
    differences: list[Problem] = field(default_factory=list)
    _where: tuple[str, ...] = ("spec", "chart")

    def chart_of(self, given: FluxReleaseSpec) -> Json:
        """Return our `spec.chart`. Raises FieldError."""
        if given.chart_ref:
            self._where = ("spec", "chartRef")
        try:
            if given.chart:
                return _given_only(self._of_chart(given.chart.spec, self._namespace))
            assert given.chart_ref
            return _given_only(self._of_reference(given.chart_ref))
        except InvalidError as error:
            raise FieldError(field_path(self._where), str(error)) from None

    def _of_reference(self, reference: ChartReference) -> Json:
        if reference.kind == "ExternalArtifact":
            return self._left_to_flux(reference, self._namespace)
        source = self._find(reference, self._namespace)
        if reference.kind == "HelmChart":
            self.folded.append(source)
            namespace = reference.namespace or self._namespace
            return self._of_chart(_read_source(HelmChartSpec, source), namespace)
        spec = _read_source(RepositorySpec, source)
        version = spec.ref.semver or spec.ref.tag.replace("_", "+")
        repository, _, name = spec.url.rstrip("/").rpartition("/")
        self._warn("Flux added the artifact's digest to the chart's version, which labels may show")
        if lacking := _lacking(spec) or _lacking_in_reference(spec, version):
            self._warn(f"a repository of ours cannot have {lacking}")
            return self._left_to_flux(reference, self._namespace)
        return self._folding(source, spec, repository, name, version)

    def _of_chart(self, chart: HelmChartSpec, namespace: str | None) -> Json:
        if chart.verify:
            raise InvalidError(
                "verify: signatures are not checked; remove it, or name an OCIRepository "
                "that verifies in spec.chartRef"
            )
        if chart.ignore_missing_values_files:
            self._warn("ignoreMissingValuesFiles is left out, so every file must exist")
        if chart.suspend:
            self._warn("its HelmChart is suspended, but new versions are now delivered")
        first = [chart.values_file] if chart.values_file else []
        files = {"valuesFiles": first + (chart.values_files or [])}
        if chart.source_ref.kind != "HelmRepository":
            if chart.chart.endswith(".tgz"):
                raise InvalidError(f"{chart.chart} is an archive; unpack it, and name its folder")
            if chart.reconcile_strategy == "ChartVersion":
                self._warn("every change to the chart is delivered, also with the same version")
            return self._left_to_flux(chart.source_ref, namespace) | {"path": chart.chart, **files}
        source = self._find(chart.source_ref, namespace)
        spec = _read_source(RepositorySpec, source)
        if lacking := _lacking(spec):
            cure = "put a user name, a password and any certificates in one Secret, as secretRef"
            raise InvalidError(f"{_describe(source)}: {lacking} is not supported; {cure}")
        return self._folding(source, spec, spec.url, chart.chart, chart.version) | files

    def _folding(
        self, source: Json, spec: RepositorySpec, url: str, name: str, version: str | None
    ) -> Json:
        """Return a chart in a repository, which takes the place of `source`."""
        self.folded.append(source)
        secret = spec.secret_ref or spec.cert_secret_ref
        if secret and dig(source, "metadata", "namespace") not in (None, self._namespace):
            self._warn(f"Secret {secret.name} must be copied to the release's namespace")
        if spec.pass_credentials:
            self._warn("passCredentials is left out, so credentials go only to the repository")
        if spec.suspend:
            self._warn(f"{_describe(source)} is suspended, but new versions are now delivered")
        return {
            "repository": url,
            "name": name,
            "version": version,
            "secretRef": secret and secret.to_json(),
            "insecure": spec.insecure,
        }

    def _left_to_flux(
        self, reference: ChartReference | FluxSourceReference, namespace: str | None
    ) -> Json:
        self._warn(f"{reference.kind} {reference.name} stays Flux's, and must be on the host")
        namespace = reference.namespace or namespace
        elsewhere = {} if namespace == self._namespace else {"namespace": namespace}
        return {"sourceRef": {"kind": reference.kind, "name": reference.name, **elsewhere}}

    def _find(self, reference: ChartReference | FluxSourceReference, namespace: str | None) -> Json:
        """Return a source. A kustomization may yet give it, or the release, a namespace."""
        kind, name, namespace = reference.kind, reference.name, reference.namespace or namespace
        named = [
            (dig(each, "metadata", "namespace"), each)
            for each in self._objects
            if (group_of(each), each["kind"], dig(each, "metadata", "name"))
            == (SOURCE_GROUP, kind, name)
        ]
        found = [each for its, each in named if its == namespace]
        found = found or [each for its, each in named if not (its and namespace)]
        what = f"{kind} {f'{namespace}/' if namespace else ''}{name}"
        if not found:
            place = f" -n {namespace}" if namespace else ""
            command = f"kubectl get {kind.lower()} {name}{place} -o yaml"
            raise InvalidError(f"{what} is not in the files; add its file, or `{command}`, with -f")
        if any(each.get("spec") != found[0].get("spec") for each in found):
            raise InvalidError(f"{what} is in the files twice, and differs; give only one")
        self.folded += found[1:]
        return found[0]

    def _warn(self, difference: str) -> None:
        self.differences.append(Problem.at(self._where, difference))


def _read_strictly(model: type[Spec], obj: Json) -> Spec:
    spec = model.parse(obj.get("spec"))
    refuse_unknown(obj["spec"], spec, f"a {obj['kind']}")
    return spec


def _read_source(model: type[Spec], source: Json) -> Spec:
    try:
        return _read_strictly(model, source)
    except InvalidError as error:
        raise InvalidError(f"{_describe(source)}: {error}") from None


def _describe(source: Json) -> str:
    return f"{source['kind']} {source['metadata']['name']}"


def _references(obj: Json) -> Iterator[str]:
    """Yield the sources that an object names, as `_describe` would."""
    for each in (dig(obj, "spec", "sourceRef"), dig(obj, "spec", "chart", "sourceRef")):
        yield f"{dig(each, 'kind')} {dig(each, 'name')}"


def _lacking(spec: RepositorySpec) -> str | None:
    """Return a field of a repository that has no counterpart in ours."""
    secrets = {each.name for each in (spec.secret_ref, spec.cert_secret_ref) if each}
    fields = {
        f"provider {spec.provider}": spec.provider != "generic",
        "certSecretRef beside secretRef": len(secrets) > 1,
        "proxySecretRef": spec.proxy_secret_ref,
        "serviceAccountName": spec.service_account_name,
        "verify": spec.verify,
    }
    return next((name for name, is_set in fields.items() if is_set), None)


def _lacking_in_reference(spec: RepositorySpec, version: str) -> str | None:
    if spec.ref.digest:
        return "ref.digest"
    if spec.ref.semver:
        return "ref.semverFilter" if spec.ref.semver_filter else None
    is_version = version.count(".") >= 2 and versions.parse(version)
    return None if is_version else f"the tag {spec.ref.tag!r}, which is no version"


def _check_actions(given: FluxReleaseSpec) -> None:
    if given.install.crds == "Skip":
        raise FieldError("spec.install.crds", f"Skip is not supported: {_REFUSED['skipCRDs']}")
    for path, name in _set_in_actions(given):
        if name in _REFUSED:
            raise FieldError(field_path(path), f"is not supported: {_REFUSED[name]}")


def _set_in_actions(given: FluxReleaseSpec) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the path and the name of each field that `install` or `upgrade` turns on."""
    for part, action in (("install", given.install), ("upgrade", given.upgrade)):
        yield from ((("spec", part, name), name) for name, on in action.to_json().items() if on)


def _default_name(obj: Json, given: FluxReleaseSpec) -> str:
    return "-".join(filter(None, (given.target_namespace, obj["metadata"]["name"])))


def _placement(given: FluxReleaseSpec) -> Json:
    """Return every member, or the one that a kubeconfig is named after, as in Cluster API."""
    if given.kube_config is None:
        return {"clusterSelector": {}}
    name = dig(given.kube_config.secret_ref, "name")
    if not isinstance(name, str):
        raise FieldError("spec.kubeConfig", "names no Secret; name the member in spec.placement")
    return {"clusters": [{"name": name.removesuffix("-kubeconfig")}]}


def _edits(given: FluxReleaseSpec) -> Json:
    """Return the post-renderers' `patches` and `images`, in the order that kustomize has."""
    patches: list[Json] = []
    images: list[Json] = []
    for each in (renderer.kustomize for renderer in given.post_renderers or []):
        patches += [{"patch": json.dumps(merge)} for merge in each.patches_strategic_merge or []]
        patches += [patch.to_json() for patch in each.patches or []]
        patches += [
            {"patch": json.dumps(old.patch), "target": old.target.to_json()}
            for old in each.patches_json6902 or []
        ]
        images += [image.to_json() for image in each.images or []]
    return {"patches": patches, "images": images}


def _given_only(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _differences(
    given: FluxReleaseSpec, spec: HelmReleaseSpec, namespace: str | None
) -> Iterator[str | Problem]:
    """Yield what this release does here that it did not do in Flux."""
    yield (
        "takes over a running release's objects, which deleting Flux's HelmRelease would "
        "uninstall; suspend that first, and check with `kubefedctl diff`"
    )
    if given.kube_config and not given.placement:
        member = dig(spec.placement.to_json(), "clusters")[0]["name"]
        yield about("kubeConfig", f"is taken to mean the member {member}; check spec.placement")
    elif not given.placement:
        yield "now goes to every member, not to its own cluster; narrow spec.placement"
    if given.service_account_name:
        yield about(
            "serviceAccountName", "is an account on the host, and writes the federated kinds"
        )
    else:
        yield about("serviceAccountName", "is not set, so it writes as the default account")
    references = [spec.chart.source_ref, *(spec.depends_on or [])]
    if any(each and each.namespace not in (None, namespace) for each in references):
        yield "refers to another namespace, which needs --allow-cross-namespace-refs"
    if given.depends_on:
        yield about("dependsOn", "names FleetHelmReleases; convert those too")
    if given.values_from:
        yield about("valuesFrom", "is read on the host; write $${cluster. there to keep that text")
    if given.suspend:
        yield about("suspend", "stops builds, but drift in members is still repaired")
    if given.drift_detection.mode != "enabled":
        yield about("driftDetection", "is off, but drift is always repaired; see spec.ignore")
    if spec.ignore:
        yield about("driftDetection", "an upgrade too leaves the ignored fields as they are")
    if (spec.patches or spec.images) and given.post_render_strategy != "combined":
        yield about("postRenderers", "also reach hooks and CRDs")
    if any(each.kustomize.images for each in (given.post_renderers or [])[:-1]):
        yield about("postRenderers", "become one, so all patches now come before all images")
    if given.upgrade.crds != "CreateReplace":
        yield Problem.at(("spec", "upgrade", "crds"), "the CRDs in crds/ are now upgraded too")
    if given.install.disable_wait != given.upgrade.disable_wait:
        yield "waits neither at install nor at an upgrade, as spec.wait is for both"
    for path, name in _set_in_actions(given):
        if name in _DIFFERENT:
            yield Problem.at(path, _DIFFERENT[name])
    if dig(given.test, "enable"):
        yield about("test", "test hooks never run")
    if given.rollback:
        yield about("rollback", "is left out; `kubefedctl rollout undo` needs spec.rollout")
    if given.uninstall:
        yield about(
            "uninstall", "is left out; delete hooks never run, and the removal guard applies"
        )
