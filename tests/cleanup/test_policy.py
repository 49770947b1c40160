from datetime import timedelta

import pytest

from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.models import POLICIES, RUN_ANNOTATION, MemberRun
from kubefed_py.cleanup.policy import Policy
from kubefed_py.cleanup.status import StoredPolicy
from kubefed_py.objects import Key
from tests.cleanup.policies import NOW, any_of, policy, spec, when

POD = {"kinds": ["Pod"]}


def entry(**source):
    return {"context": [{"name": "e", **source}]}


def key(text):
    return {"conditions": when(text, "NotEquals", 1)}


REFUSED = {
    "any[0].roles: no user": {"exclude": {"any": [{"roles": ["a"]}]}},
    "any[0].subjects: no user": {"match": {"any": [{"subjects": [{"kind": "User"}]}]}},
    "both any and all": {"match": any_of(POD) | {"all": [{"resources": POD}]}},
    "both name and names": {"match": any_of({"name": "a", "names": ["b"]})},
    "selector: is empty": {"match": any_of({"selector": {}})},
    "not a label key": {"match": any_of({"selector": {"matchLabels": {"a b": ""}}})},
    "group/version/Kind": {"match": any_of({"kinds": ["apps/Deployment"]})},
    "'Pod/status' must be": {"match": any_of({"kinds": ["Pod/status"]})},
    "only its own namespace": {"namespace": "a", "exclude": any_of({"namespaces": ["b"]})},
    "Node has no namespace": {"namespace": "a", "match": any_of({"kinds": ["Node"]})},
    "is also in match.any": {"exclude": any_of(POD)},
    "configMap is not allowed": entry(configMap={"name": "a"}),
    "imageRegistry is not allowed": entry(imageRegistry={"reference": "a"}),
    "exactly one of": entry(),
    "may POST only": entry(apiCall={"urlPath": "/api/v1/namespaces", "method": "POST"}),
    "stay in namespace a": {"namespace": "a", **entry(apiCall={"urlPath": "/api/v1/secrets"})},
    "context[0]: reads 'e'": entry(variable={"jmesPath": "e"}),
    "name: is taken": {"context": [{"name": "target", "variable": {"value": 1}}]},
    "all[0].key: is not JMESPath": key("{{ target.[ }}"),
    "is not JMESPath": key("{{ " + "(" * 5000 + " }}"),
    "too long": key("{{ target" + " | a" * 5000 + " }}"),
    "is not closed": key("{{ target.a }"),
    "reads 'taget'": key("{{ taget.a || `[]` }}"),
    "random() is not supported": key("{{ random('a') }}"),
    "takes 3 arguments, not 2": key("{{ time_since('', '{{ target.a }}') }}"),
    "`host: true` has none": {"host": True, "placement": {"clusters": []}},
    "over 32 KiB": key("a" * 40_000),
    "spec.dryrun: is not a known field; did you mean dryRun?": {"dryrun": True},
    "spec.dry_run: is not a known field": {"dry_run": True},
    "spec.conditions.al: is not a known field": {"conditions": {"al": []}},
    "spec.exclude.any[0].resource: is not": {"exclude": {"any": [{"resource": POD}]}},
    "namespaceSelector.matchLabel: is not": {
        "match": any_of({"namespaceSelector": {"matchLabel": {"a": "b"}}})
    },
    "clusterSelector.env: is not": {"placement": {"clusterSelector": {"env": "test"}}},
    "context[0].variable.jmespath: is not": entry(variable={"value": 1, "jmespath": "a"}),
}


@pytest.mark.parametrize(("cause", "fields"), REFUSED.items(), ids=REFUSED)
def test_refused(cause, fields):
    with pytest.raises(InvalidError) as raised:
        policy(**fields)
    assert cause in str(raised.value)


def test_a_long_name_is_refused():
    with pytest.raises(InvalidError, match="over 63"):
        Policy.read(Key("", "a" * 64), spec())


def test_hazard_no_service_is_called_so_no_token_can_leak():
    with pytest.raises(InvalidError, match=r"apiCall\.service is refused.*use urlPath"):
        policy(**entry(apiCall={"service": {"url": "https://example.invalid"}}))


def stored(status=None, generation=1, created="2026-03-01T00:30:00Z", request="", **fields):
    metadata = {"uid": "u", "generation": generation, "resourceVersion": "1"}
    metadata |= {"creationTimestamp": created, "annotations": {RUN_ANNOTATION: request}}
    status = status.to_json() if status else {}
    return StoredPolicy.read(
        POLICIES.manifest(Key("a", "p"), metadata, spec=spec(**fields), status=status)
    )


def test_creation_starts_no_run():
    new = stored(created="2026-03-04T12:00:00Z")
    assert not new.is_due(NOW)
    assert new.reported([], None, NOW).next_execution_time == "2026-03-04T13:00:00Z"


def test_many_missed_ticks_are_one_run_which_a_successor_does_not_repeat():
    assert stored().is_due(NOW)
    assert not stored(suspend=True).is_due(NOW)
    successor = stored(stored().begun(["a"], NOW))
    assert not successor.is_due(NOW + timedelta(minutes=59))
    assert successor.is_due(NOW + timedelta(hours=1))


def test_a_request_runs_once_and_only_for_the_policy_that_it_was_made_of():
    ran = stored().begun([], NOW)
    assert not stored(ran, request="another/1").is_due(NOW)
    asked = stored(ran, request="u/1")
    assert asked.is_due(NOW)
    assert not stored(asked.begun([], NOW), request="u/1").is_due(NOW)


def test_a_run_has_been_executed_once_every_member_was_tried():
    running, done = stored(stored().begun("ab", NOW)), MemberRun(name="a", state="Done")
    assert running.reported([done, MemberRun(name="b")], None, NOW).last_execution_time is None
    status = running.reported([done, MemberRun(name="b", state="Retrying")], None, NOW)
    assert (status.last_execution_time, status.running_since) == ("2026-03-04T12:00:30Z", None)
    assert status.conditions[0].message == "check b (Retrying)"
    assert stored(status).reported(status.clusters, None, NOW + timedelta(minutes=1)) == status


@pytest.mark.parametrize(("generation", "refusal"), [(2, None), (1, Condition("Forbidden", "no"))])
def test_an_edit_or_a_refusal_ends_what_is_unfinished(generation, refusal):
    entries = [MemberRun(name="a", state="Done"), MemberRun(name="b", state="Retrying")]
    status = stored(stored().begun("ab", NOW), generation).reported(entries, refusal, NOW)
    assert [each.state for each in status.clusters] == ["Done", "Skipped"]
