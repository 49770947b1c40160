"""Checking the documents of our own kinds, other than Federated* ones, with no host."""

from collections.abc import Callable, Mapping
from functools import cache

from kubefed_py.api.cluster import CLUSTERS, ClusterSpec, values_json
from kubefed_py.api.config import CONFIGS, ConfigSpec
from kubefed_py.api.crds import core_crds
from kubefed_py.api.model import FieldError, InvalidError, is_subdomain
from kubefed_py.api.rollout import ROLLOUTS, FleetRolloutSpec
from kubefed_py.api.scheduling import PREFERENCES, PreferenceSpec
from kubefed_py.api.typeconfig import TYPE_CONFIGS, FederatedType
from kubefed_py.federate import wrapping
from kubefed_py.federate.upgrade import OLD_GROUPS, RECORDS
from kubefed_py.fields.schema import ViolationType, suggestion
from kubefed_py.manifests.reader import Document, Manifests
from kubefed_py.objects import Json, Resource, dig, group_of
from kubefed_py.preview.schemas import own_schema
from kubefed_py.status.health.expressions import CelHealthCheck

Rules = Mapping[Resource, Callable[[Json], object]]
"""For each kind, what raises InvalidError for an object that the controller would refuse."""


def check_own_kinds(
    manifests: Manifests, feature_rules: Rules, feature_crds: Callable[[], list[Json]]
) -> None:
    """Add an error for each misspelt kind, unknown field, wrong type and broken rule."""
    rules = {**_CORE_RULES, **feature_rules}
    by_kind = {resource.kind: resource for resource in rules}
    core, features = cache(core_crds), cache(feature_crds)
    for document in manifests.documents:
        obj, group = document.obj, group_of(document.obj)
        resource = by_kind.get(obj["kind"])
        if group in OLD_GROUPS or obj["kind"] in RECORDS:
            continue
        if resource is None:
            if kinds := [each.kind for each in rules if each.group == group]:
                cure = suggestion(obj["kind"], by_kind) or f"use one of {', '.join(kinds)}"
                manifests.refuse_field(document, ("kind",), f"is not a kind of {group}; {cure}")
        elif obj["apiVersion"] != resource.api_version:
            manifests.refuse_field(document, ("apiVersion",), f"must be {resource.api_version}")
        else:
            crds = features() if resource in feature_rules else core()
            crd = next(each for each in crds if each["metadata"]["name"] == resource.name)
            _check(manifests, document, crd, rules[resource])


def _check(
    manifests: Manifests, document: Document, crd: Json, rule: Callable[[Json], object]
) -> None:
    obj = document.obj
    violations = list(own_schema(crd).violations(obj))
    if obj["kind"] == CLUSTERS.kind:
        violations = [each for each in violations if each.type is not ViolationType.MISSING]
    for violation in violations:
        manifests.refuse_field(document, violation.path, violation.problem)
    # The rule would say any other violation again.
    if all(each.type is ViolationType.UNKNOWN for each in violations):
        try:
            wrapping.check_metadata(obj)
            if not is_subdomain(obj["metadata"]["name"]):
                raise FieldError("metadata.name", "must be lower-case letters, digits, '-' and '.'")
            rule(obj)
        except InvalidError as error:
            manifests.refuse(document, error)


def _check_cluster(obj: Json) -> None:
    """Check a KubeFedCluster, which in a file needs only a name and labels."""
    stand_ins = {"apiEndpoint": "member.invalid", "secretRef": {"name": "member"}}
    ClusterSpec.parse(stand_ins | {k: v for k, v in (obj.get("spec") or {}).items() if v})
    values_json(dig(obj, "spec", "values"))


def _check_type(obj: Json) -> None:
    health = FederatedType.read(obj).health
    if health and (error := CelHealthCheck.of(health).error):
        raise FieldError(error.path, error.problem)


_CORE_RULES: Rules = {
    CLUSTERS: _check_cluster,
    TYPE_CONFIGS: _check_type,
    CONFIGS: lambda obj: ConfigSpec.parse(obj.get("spec")),
    PREFERENCES: lambda obj: PreferenceSpec.parse(obj.get("spec")),
    ROLLOUTS: lambda obj: FleetRolloutSpec.parse(obj.get("spec")),
}
