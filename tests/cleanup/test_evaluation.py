import pytest

from kubefed_py.api import names
from kubefed_py.cleanup.calls import ApiRequest, Right
from kubefed_py.cleanup.evaluation import GlobalEntryQuery, PolicyContext
from kubefed_py.cleanup.expressions.budget import PolicyEvaluationError
from kubefed_py.cleanup.protection import Protection, SystemNamespaceUse
from kubefed_py.kube import builtin
from kubefed_py.kube.builtin import CONFIG_MAPS, NAMESPACES, PODS
from kubefed_py.objects import Key, Resource
from tests.cleanup.policies import NOW, any_of, deletes, pod, policy, value_of, when

POD = pod(labels={"app": "web"}, annotations={"a.io/ttl": "1h"})
PROD = {"matchLabels": {"stage": "prod"}}
FILTERS = {
    "a version and kind": ({"kinds": ["v1/Pod"]}, True),
    "another group": ({"kinds": ["apps/v1/Pod"]}, False),
    "any kind": ({"kinds": ["*"]}, True),
    "one of the names": ({"names": ["db", "w?b"]}, True),
    "only part of the name": ({"name": "we"}, False),
    "every field must hold": ({"name": "web", "namespaces": ["bank"]}, False),
    "an annotation by pattern": ({"annotations": {"*/ttl": "*"}}, True),
    "a label by pattern": ({"selector": {"matchLabels": {"a*": "w*"}}}, True),
    "an expression": (
        {"selector": {"matchExpressions": [{"key": "x", "operator": "Exists"}]}},
        False,
    ),
    "the namespace's labels": ({"namespaceSelector": PROD}, True),
    "operations are ignored": ({"name": "web", "operations": ["CREATE"]}, True),
    "an empty filter": ({}, False),
}


def matches(obj=POD, resource=PODS, answer=None, **fields):
    return deletes(PolicyContext(policy(**fields), NOW), obj, resource, answer)


@pytest.mark.parametrize(("resources", "expected"), FILTERS.values(), ids=FILTERS)
def test_filter(resources, expected):
    def namespace(_):
        return {"metadata": {"labels": PROD["matchLabels"]}}

    assert matches(match=any_of(resources), answer=namespace) is expected
    assert matches(exclude=any_of(resources), answer=namespace) is not expected


def test_all_needs_each_filter_and_an_empty_exclude_spares_everything():
    both = any_of({"kinds": ["Pod"]}, {"name": "db"})["any"]
    assert (matches(match={"any": both}), matches(match={"all": both})) == (True, False)
    assert not matches(exclude={})


def test_what_is_elsewhere_or_already_going_stays():
    assert (matches(namespace="shop"), matches(namespace="bank")) == (True, False)
    assert not matches(pod(deletionTimestamp="2026-01-01T00:00:00Z"))


def test_conditions_stop_at_the_first_that_decides():
    yes, no, broken = (when(key, "Equals", 1)["all"] for key in (1, 2, "{{ target.missing }}"))
    assert matches(conditions={"all": yes, "any": no + yes + broken})
    assert not matches(conditions={"all": no + broken, "any": broken})
    assert not matches(conditions={"all": yes, "any": no})
    with pytest.raises(
        PolicyEvaluationError, match=r"conditions\.any\[0\]: a key of its path is missing"
    ):
        matches(conditions={"any": broken + yes})


def test_hazard_a_namespace_selector_is_not_skipped_for_namespaces():
    match = any_of({"kinds": ["Namespace"], "namespaceSelector": PROD})
    for labels, expected in (({}, False), (PROD["matchLabels"], True)):
        obj = NAMESPACES.manifest(Key("", "a"), {"labels": labels})
        assert matches(obj, NAMESPACES, match=match) is expected


def test_an_unknown_namespace_is_not_taken_for_an_unlabelled_one():
    with pytest.raises(PolicyEvaluationError, match="Namespace was not found"):
        matches(exclude=any_of({"namespaceSelector": PROD}), answer=lambda _: None)


def test_hazard_an_entry_that_mentions_the_target_is_loaded_for_each_object():
    path = "/api/v1/namespaces/{{ home }}/configmaps/{{ settings }}"
    entries = [
        {"name": "settings", "apiCall": {"urlPath": "/version", "jmesPath": "answer"}},
        {"name": "home", "variable": {"jmesPath": "target.metadata.namespace"}},
        {"name": "unused", "apiCall": {"urlPath": "/api/v1/pods"}},
        {"name": "word", "apiCall": {"urlPath": path, "jmesPath": "answer"}},
    ]
    context = PolicyContext(
        policy(context=entries, conditions=when("{{ word }}", "Equals", "go")), NOW
    )
    answers = {"/version": "s"} | {
        f"/api/v1/namespaces/{home}/configmaps/s": word
        for home, word in (("a", "go"), ("b", "stay"))
    }

    def once(call):
        return {"answer": answers.pop(call.path)}

    assert [deletes(context, pod(namespace=home), answer=once) for home in "aab"] == [
        True,
        True,
        False,
    ]


VARIABLES = {
    "a value": ({"value": "{{ request.namespace }}"}, "shop"),
    "a path in a value": ({"value": {"a": [7]}, "jmesPath": "a[0]"}, 7),
    "a default for an error": ({"jmesPath": "target.missing", "default": 0}, 0),
    "a default for null": ({"jmesPath": "target.missing[*]", "default": False}, False),
}


@pytest.mark.parametrize(("variable", "expected"), VARIABLES.values(), ids=VARIABLES)
def test_variable(variable, expected):
    assert value_of("{{ v }}", context=[{"name": "v", "variable": variable}]) == expected


def test_a_default_covers_absence_and_no_other_failure():
    context = [
        {"name": "call", "apiCall": {"urlPath": "/api/v1/namespaces/a", "default": "gone"}},
        {"name": "v", "variable": {"jmesPath": "call", "default": "gone"}},
    ]
    fields = {"context": context, "conditions": when("{{ v }}", "Equals", "gone")}
    assert matches(answer=lambda _: None, **fields)
    with pytest.raises(PolicyEvaluationError, match="context call: HTTP 403"):
        matches(answer=lambda _: PolicyEvaluationError("HTTP 403"), **fields)


def global_reference(entry, name="e", namespace=""):
    def answer(query):
        if query == GlobalEntryQuery("e"):
            return {"spec": entry}
        assert query.path == "/apis/apps/v1/deployments"
        return {"items": [{"n": 1}, {"n": 2}]}

    context = [{"name": "g", "globalReference": {"name": name, "jmesPath": "length(@)"}}]
    conditions = when("{{ g }}", "Equals", 2)
    return matches(context=context, conditions=conditions, answer=answer, namespace=namespace)


def test_a_global_entry_is_read_in_the_member_and_within_the_fence():
    listed = {"kubernetesResource": {"group": "apps", "version": "v1", "resource": "deployments"}}
    called = {"apiCall": {"urlPath": "/apis/apps/v1/deployments", "refreshInterval": "1m"}}
    assert global_reference(listed)
    assert global_reference(
        called | {"projections": [{"name": "n", "jmesPath": "items[].n"}]}, "e.n"
    )
    with pytest.raises(PolicyEvaluationError, match="must stay in namespace shop"):
        global_reference(listed, namespace="shop")


def test_hazard_a_global_entry_cannot_call_a_service_either():
    with pytest.raises(PolicyEvaluationError, match="service is refused"):
        global_reference({"apiCall": {"service": {"url": "https://example.invalid"}}})


@pytest.mark.parametrize(
    ("path", "right"),
    [
        ("/api/v1/namespaces/a", Right("get", "", "namespaces", "a", "a")),
        ("/api/v1/namespaces/a/pods/?labelSelector=x%3Dy", Right("list", "", "pods", "a")),
        (
            "/apis/apps/v1/namespaces/a/sets/b/scale",
            Right("get", "apps", "sets", "a", "b", "scale"),
        ),
        ("/version", None),
    ],
)
def test_the_right_that_a_call_needs(path, right):
    assert ApiRequest.read(path, None, "a").right == right


@pytest.mark.parametrize(
    "path",
    [
        *("/api/v1/secrets", "/api/v1/namespaces/b", "/api/v1/namespaces", "/metrics", "api/v1", 7),
        *(f"/api/v1/namespaces/a/{rest}" for rest in ("../b/pods", "%2e%2e/b", "/pods")),
        *(
            f"/api/v1/namespaces/a/pods{rest}"
            for rest in ("?watch=1", "?limit=-1", "/p/proxy", "/p/log", "#")
        ),
        "/api/v1/watch/namespaces/a/pods",
        "//example.invalid/api/v1/namespaces/a",
    ],
)
def test_calls_that_a_namespaced_policy_may_not_make(path):
    with pytest.raises(PolicyEvaluationError, match="urlPath"):
        ApiRequest.read(path, None, "a")


KNATIVE = Resource("serving.knative.dev", "v1", "pods", "Pod")
LISTINGS = {
    "the core group hides namesakes": ([{"kinds": ["Pod"]}], [(PODS, "", set())]),
    "a group that is named": ([{"kinds": ["serving.*/*/Pod"]}], [(KNATIVE, "", set())]),
    "a wildcard lists nothing": ([{"kinds": ["*"]}, {"name": "a"}], []),
    "only what is named": (
        [{"kinds": ["Pod"], "namespaces": ["a", "b"], "name": "x"}],
        [(PODS, "a", {"x"}), (PODS, "b", {"x"})],
    ),
    "a filter without kinds widens the others": (
        [{"kinds": ["Pod"], "namespaces": ["a"], "name": "x"}, {"name": "y"}],
        [(PODS, "", {"x", "y"})],
    ),
}


@pytest.mark.parametrize(("filters", "expected"), LISTINGS.values(), ids=LISTINGS)
def test_listings(filters, expected):
    match = policy(match=any_of(*filters)).match
    assert match.listings("", {KNATIVE: True, PODS: True}) == (expected, [])


SYSTEM = names.SYSTEM_NAMESPACE
FEDERATED = Resource(names.TYPES_GROUP, "v1beta1", "federatedjobs", "FederatedJob")
WRAPPER = Resource("example.com", "v1", "wrappers", "Wrapper")
INVALID_CONFIG = {"spec": {"federatedType": {"group": WRAPPER.group, "kind": WRAPPER.kind}}}
USUAL, SHARED = (
    Protection(SYSTEM, [INVALID_CONFIG]),
    Protection(SYSTEM, use=SystemNamespaceUse.COPIES),
)
SHARED_HOST = Protection(SYSTEM, use=SystemNamespaceUse.FEDERATED, takes_federated=True)
JOINED_HOST = Protection(SYSTEM, use=SystemNamespaceUse.FEDERATED)
JOINED = {"annotations": {names.JOINED_ANNOTATION: "a-host"}}
PROTECTED = {
    "a user's object": (USUAL, PODS, "default/a", {}, False),
    "a copy": (USUAL, PODS, "shop/a", {"labels": {names.MANAGED_LABEL: "true"}}, True),
    "unmanaged": (USUAL, PODS, "shop/a", {"labels": {names.MANAGED_LABEL: "false"}}, True),
    "in Kubernetes' namespace": (USUAL, PODS, "kube-node-lease/a", {}, True),
    "in the control plane's": (USUAL, PODS, f"{SYSTEM}/a", {}, True),
    "that Namespace itself": (SHARED, NAMESPACES, f"/{SYSTEM}", {}, True),
    "a Node": (USUAL, builtin.NODES, "/a", {}, True),
    "what join created": (USUAL, builtin.CLUSTER_ROLES, "/a", JOINED, True),
    "what KubeFed's did": (USUAL, builtin.CLUSTER_ROLES, "/kubefed-controller-manager:a", {}, True),
    "a user's, in the one namespace": (SHARED, PODS, f"{SYSTEM}/a", {}, False),
    "a token there": (SHARED, builtin.SECRETS, f"{SYSTEM}/a", {}, True),
    "the stamp there": (SHARED, CONFIG_MAPS, f"{SYSTEM}/{names.STAMP_NAME}", {}, True),
    "the controller's pod there": (SHARED_HOST, PODS, f"{SYSTEM}/a", {}, True),
    "that pod, where the host is a member": (JOINED_HOST, PODS, f"{SYSTEM}/a", {}, True),
    "a federated object in a member": (USUAL, FEDERATED, "shop/a", {}, True),
    "one of another group": (USUAL, WRAPPER, "shop/a", {}, True),
    "a revision": (USUAL, builtin.SECRETS, "shop/a", {"labels": {names.REVISION_LABEL: "u"}}, True),
    "a federated object on the host": (SHARED_HOST, FEDERATED, f"{SYSTEM}/a", {}, False),
}


@pytest.mark.parametrize(
    ("rule", "resource", "key", "metadata", "expected"), PROTECTED.values(), ids=PROTECTED
)
def test_protection(rule, resource, key, metadata, expected):
    assert rule.covers(resource, resource.manifest(Key(*key.split("/")), metadata)) is expected
