"""Searches among objects in files."""

from datetime import datetime

import pytest

from kubefed_py.api import names
from kubefed_py.cleanup.protection import Protection
from kubefed_py.cleanup.search import CandidateSearch
from kubefed_py.cleanup.sources import FileObjectSource
from kubefed_py.kube.builtin import (
    CLUSTER_ROLES,
    CONFIG_MAPS,
    NAMESPACES,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from kubefed_py.objects import Key, Resource
from tests.cleanup.policies import any_of, pod, policy, when

COPY = {"labels": {names.MANAGED_LABEL: "true"}}
UNMANAGED = {"labels": {names.MANAGED_LABEL: "false"}}
HASH = {"f:metadata": {"f:annotations": {f"f:{names.HASH_ANNOTATION}": {}}}}
FEDERATED = Resource(names.TYPES_GROUP, "v1beta1", "federatedjobs", "FederatedJob")
INSIDE = Key("shop", "a")


async def selected(objects, configs=(), **fields):
    source, chosen = FileObjectSource(), policy(**fields)
    for obj in objects:
        source.add(obj, "default")
    protection = Protection(names.SYSTEM_NAMESPACE, configs, takes_federated=chosen.spec.host)
    return await CandidateSearch(chosen, source, protection, source).select(10)


def owned_by(*owners):
    return {
        "ownerReferences": [
            {"apiVersion": each["apiVersion"], "kind": each["kind"], **each["metadata"]}
            for each in owners
        ]
    }


CONTENTS = {
    "a user's object": (pod(), False, True),
    "a copy": (pod(**COPY), False, False),
    "an unmanaged object of a kind that is not federated": (
        CONFIG_MAPS.manifest(INSIDE, UNMANAGED),
        False,
        False,
    ),
    "an unmanaged federated object": (FEDERATED.manifest(INSIDE, UNMANAGED), True, False),
    "a copy that lost its label": (
        pod(managedFields=[{"manager": names.FIELD_MANAGER, "fieldsV1": HASH}]),
        False,
        False,
    ),
    "what join created": (
        SERVICE_ACCOUNTS.manifest(INSIDE, {"annotations": {names.JOINED_ANNOTATION: "a"}}),
        False,
        False,
    ),
    "a federated object": (FEDERATED.manifest(INSIDE), False, False),
    "a federated object, for a host policy": (FEDERATED.manifest(INSIDE), True, True),
}


@pytest.mark.parametrize(("content", "host", "goes"), CONTENTS.values(), ids=CONTENTS)
async def test_a_namespace_that_holds(content, host, goes):
    objects = [NAMESPACES.manifest(Key("", "shop")), content]
    invalid = [{"metadata": {"name": "pods"}, "spec": {}}]
    found = await selected(objects, invalid, match=any_of({"kinds": ["Namespace"]}), host=host)
    assert (found.matched, found.spared) == (goes, 0)


async def test_what_owns_a_copy_or_its_namespace_stays_however_indirectly():
    top, landlord, idle = (CLUSTER_ROLES.manifest(Key("", n), {"uid": n}) for n in "abc")
    parent = pod("parent", uid="p", **owned_by(top))
    top["metadata"] |= owned_by(CLUSTER_ROLES.manifest(Key("", "a"), {"uid": "a"}))  # a circle
    objects = [
        *(top, landlord, idle, parent),
        NAMESPACES.manifest(Key("", "shop"), owned_by(landlord)),
        SECRETS.manifest(INSIDE, COPY | owned_by(parent)),
        pod("stray", **owned_by(idle, parent)),
    ]
    found = await selected(objects, match=any_of({"kinds": ["Pod", "ClusterRole"]}))
    assert {each.key.name for each in found.candidates} == {"c", "stray"}


@pytest.mark.parametrize(
    ("path", "is_read"),
    [
        ("namespaces/shop/secrets", True),
        ("namespaces/kube-system/configmaps", True),
        ("namespaces/kube-system/secrets", False),
        (f"namespaces/{{{{ '{names.SYSTEM_NAMESPACE}' }}}}/secrets/a", False),
        ("secrets", False),
    ],
)
async def test_no_call_reads_secrets_in_system_namespaces(path, is_read):
    context = [{"name": "s", "apiCall": {"urlPath": f"/api/v1/{path}", "default": 1}}]
    found = await selected([pod()], context=context, conditions=when("{{ !s }}", "Equals", False))
    assert found.matched == is_read
    assert is_read or "Secrets in system namespaces" in found.first_error


@pytest.mark.parametrize(("calls", "matched"), [(1, 1), (10, 0)])
async def test_work_that_is_repeated_after_each_call_is_paid_for_again(calls, matched):
    context = [{"name": f"c{n}", "apiCall": {"urlPath": "/api/v1/pods"}} for n in range(calls)]
    costly = "{{ regex_match('" + r"\pL|" * 100 + "', 'a') }}"
    keys = [costly, *(f"{{{{ !!c{n} }}}}" for n in range(calls))]
    conditions = {"all": [when(key, "Equals", True)["all"][0] for key in keys]}
    found = await selected([pod()], context=context, conditions=conditions)
    assert found.matched == matched
    assert matched or "too much work" in found.first_error


@pytest.mark.parametrize(
    ("since", "now", "matched"),
    [
        ("1999-01-01T00:00:00Z", "1999-01-01T00:30Z", 0),
        ("1999-01-01T00:00:00Z", "1999-01-01T01:30Z", 1),
        ("2100-01-01T00:00:00Z", "2100-01-01T01:30Z", 0),
    ],
)
async def test_an_age_goes_by_the_slower_of_our_clock_and_the_clusters(since, now, matched):
    class Skewed(FileObjectSource):
        async def now(self):
            return datetime.fromisoformat(now)

    age = "{{ time_since('', target.metadata.creationTimestamp, '') }}"
    source, chosen = Skewed(), policy(conditions=when(age, "GreaterThan", "1h"))
    source.add(pod(creationTimestamp=since), "default")
    protection = Protection(names.SYSTEM_NAMESPACE, (), takes_federated=False)
    assert (await CandidateSearch(chosen, source, protection, source).select(1)).matched == matched
