import gzip
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from kubefed_py.api.codes import Code
from kubefed_py.api.rollout import FleetRolloutStatus
from kubefed_py.features.dependencies.order import has_content
from kubefed_py.features.rollout.holdback import RolloutAdjustment, RolloutSnapshot
from kubefed_py.features.sources import eligibility
from kubefed_py.features.sources.adjustment import UNREAD, SourceAdjustment
from kubefed_py.features.sources.controller import Sources
from kubefed_py.fields.ownership import is_ours
from kubefed_py.kube.errors import RequestError
from kubefed_py.objects import Key
from kubefed_py.plan.intents import Apply
from kubefed_py.plan.planner import plan
from kubefed_py.plan.revisions import digest_of, revision_content
from kubefed_py.status import summary
from kubefed_py.status.outcome import DONE, NOT_SYNCED
from tests.builders import FINALIZED, FLEET, TYPES, entry, on, override, planned, snapshot

KIND = TYPES["Secret"]
LABEL = {"kubefed.io/source": "true"}
SPEC = {"templateFrom": {"name": "tls"}, "placement": on("a", "b")}
GONE = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def stored(metadata=None, **fields):
    own = {"namespace": "shop", "name": "tls", "resourceVersion": "1", "labels": LABEL}
    return {"metadata": own | (metadata or {}), "data": {"k": "1"}, **fields}


def having(*objects):
    found = {o["metadata"]["name"]: eligibility.read(KIND.target, Key.of(o), o) for o in objects}
    return SourceAdjustment(found)


def made(adjustment, kind="Secret", metadata=None, **spec):
    obj = snapshot(SPEC | spec, kind, **metadata or {})
    return plan(TYPES[kind], obj, None, FLEET, adjustments=[adjustment])


def gist(intent):
    if isinstance(intent, Apply):
        return intent.copy.manifest()["data"]
    return getattr(intent, "condition", None) and intent.condition.reason


@pytest.mark.parametrize(
    ("kind", "source", "spec", "expected"),
    [
        pytest.param(
            "Secret",
            {"type": "t", "immutable": True, "metadata": {"annotations": {"a": "b"}}},
            {},
            {"data": {"k": "1"}, "type": "t"},
            id="only data and type",
        ),
        pytest.param(
            "Secret",
            {"type": "t"},
            {"template": {"type": "u", "data": {"k": "x", "m": "2"}, "stringData": {"k": "y"}}},
            {"data": {"k": "1", "m": "2"}, "type": "t"},
            id="the source beats the template",
        ),
        pytest.param(
            "ConfigMap",
            {"binaryData": {"b": "AA=="}},
            {"template": {"data": {"b": "text"}}},
            {"data": {"k": "1"}, "binaryData": {"b": "AA=="}},
            id="no key is in both maps",
        ),
        pytest.param(
            "Secret",
            {"data": {"k": "1", "private": "2"}},
            {"overrides": [override({"op": "remove", "path": "/data/private"})]},
            {"data": {"k": "1"}},
            id="overrides see the source's keys",
        ),
        pytest.param(
            "Secret",
            {"data": None},
            {"overrides": [override({"path": "/data/k", "value": "3"})]},
            {"data": {"k": "3"}},
            id="an override adds to an empty source",
        ),
        pytest.param(
            "Secret",
            {},
            {"template": {"metadata": {"labels": LABEL}}},
            {"data": {"k": "1"}},
            id="a copy is no source",
        ),
    ],
)
def test_what_a_copy_holds(kind, source, spec, expected):
    manifest = made(having(stored(**source)), kind, **spec).intent("a").copy.manifest()
    metadata = manifest.pop("metadata")
    assert manifest == {"apiVersion": "v1", "kind": kind, **expected}
    assert [*metadata["labels"], *metadata["annotations"]] == [
        "kubefed.io/managed",
        "kubefed.io/hash",
    ]


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (stored({"name": "other"}), "WaitingForSource", "Secret shop/tls is not on the host"),
        (stored({"labels": {"kubefed.io/source": "no"}}), "WaitingForSource", "or label it"),
        (stored(GONE), "WaitingForSource", "is being deleted"),
        (stored(type="kubernetes.io/service-account-token"), "SourceRefused", "ServiceAccount"),
        (stored(type="bootstrap.kubernetes.io/token"), "SourceRefused", "bootstrap token"),
        (stored(type="helm.sh/release.v1"), "SourceRefused", "Helm"),
        (stored(type="kubefed.io/record"), "SourceRefused", "rollout"),
        (stored({"labels": LABEL | {"kubefed.io/revision-of": "u"}}), "SourceRefused", "rollout"),
    ],
)
def test_without_a_source_copies_are_held_and_can_still_leave(source, code, words):
    result = made(having(source))
    assert [gist(result.intent(member)) for member in "ab"] == [code, code]
    assert words in result.intent("a").condition.message
    assert type(result.intent("c")).__name__ == "Remove"
    assert made(having(source), metadata=FINALIZED | GONE).intent("a").owner_deleted


def test_helms_config_maps_are_refused_by_name():
    record = stored({"name": "sh.helm.release.v1.web.v1"})
    found = eligibility.read(TYPES["ConfigMap"].target, Key.of(record), record)
    assert found.reason == Code.SOURCE_REFUSED


def test_the_core_alone_empties_no_copy():
    assert gist(planned(SPEC, "Secret").intent("a")) == "WaitingForSource"


def test_another_kind_is_told_so():
    assert "templateFrom: is only for Secrets" in planned(SPEC).intent("a").condition.message


def test_until_sources_are_read_nothing_is_written_or_removed():
    result = made(SourceAdjustment({}, UNREAD))
    assert (result.reports, {type(result.intent(m)).__name__ for m in FLEET}) == (False, {"Hold"})
    assert made(SourceAdjustment({}, UNREAD), templateFrom=None, template={}).reports


def test_each_release_has_the_current_values_of_its_own_source():
    specs = [SPEC | {"templateFrom": {"name": "old"}}, SPEC]
    contents = {digest_of(each): gzip.compress(each) for each in map(revision_content, specs)}
    history = [
        {"number": number, "objects": {"secrets/shop/web": digest}, "source": "", "published": ""}
        for number, digest in enumerate(contents, 1)
    ]
    members = [{"name": name, "wave": "w", "release": n} for name, n in (("a", 2), ("b", 1))]
    status = FleetRolloutStatus.parse({"releases": history, "members": members})
    rollout = RolloutAdjustment(RolloutSnapshot(Key("shop", "web"), "u", status, contents))
    obj, result = snapshot(SPEC | {"rollout": {}}, "Secret"), None
    for values, expected in [
        ({"tls": "1", "old": "2"}, [{"k": "1"}, {"k": "2"}]),
        ({"tls": "3", "old": "4"}, [{"k": "3"}, {"k": "4"}]),
        ({"tls": "3"}, [{"k": "3"}, "WaitingForSource"]),
        ({"old": "5"}, ["WaitingForSource", {"k": "5"}]),
    ]:
        sources = having(*(stored({"name": k}, data={"k": v}) for k, v in values.items()))
        result = plan(KIND, obj, None, FLEET, adjustments=[rollout, sources], previous=result)
        assert [gist(result.intent(member)) for member in "ab"] == expected
        assert type(result.intent("c")).__name__ == "Remove"


@pytest.mark.parametrize(
    ("edit", "passes"),
    [
        ({}, True),
        ({"templateFrom": {"name": "other"}}, False),
        ({"template": {"data": {"m": "2"}}}, False),
        ({"overrides": [override({"path": "/data/m", "value": "2"})]}, False),
    ],
)
def test_only_a_rotation_goes_ahead_of_dependencies(edit, passes):
    before = made(having(stored())).intent("a").copy
    sources = having(stored(data={"k": "2"}), stored({"name": "other"}, data={"k": "2"}))
    after = made(sources, **edit).intent("a").copy
    assert before.hash != after.hash
    assert has_content(SimpleNamespace(hash=before.hash), after) == passes


@pytest.mark.parametrize(("version", "health"), [("1", "Healthy"), ("2", "Progressing")])
def test_stored_status_stands_only_for_its_version_of_the_source(version, health):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    old = summary.build(snapshot(SPEC, "Secret"), made(having(stored())), {"a": DONE}, now)
    later = made(having(stored({"resourceVersion": version})))
    new = summary.build(snapshot(SPEC, "Secret", old), later, {"a": NOT_SYNCED}, now)
    assert (new["observedSourceVersion"], new["clusters"][0]["health"]) == (version, health)


@pytest.mark.parametrize(("more", "expected"), [({}, True), (LABEL, False)])
def test_a_copy_that_is_made_a_source_is_no_longer_ours(more, expected):
    owned = [entry("kubefed", "metadata/labels/kubefed.io~managed")]
    metadata = {"labels": {"kubefed.io/managed": "true", **more}, "managedFields": owned}
    assert is_ours({"metadata": metadata}) == expected


def test_the_feature_follows_its_watches():
    feature = Sources(SimpleNamespace(system_namespace="shop"), {})
    secrets, clusters = feature._stores["secrets"], feature._clusters
    cluster = stored({"name": "a"}, spec={"secretRef": {"name": "tls"}})

    def now():
        return gist(made(feature.adjustment(KIND, snapshot(SPEC, "Secret"))).intent("a"))

    secrets.put(stored())
    secrets.listed({Key("shop", "tls")})
    assert now() == "Pending"  # it may yet turn out to be a member's credentials
    clusters.listed(set())
    assert now() == {"k": "1"}
    clusters.put(cluster)
    assert now() == "SourceRefused"
    clusters.drop(cluster)
    secrets.put(stored({"resourceVersion": "2"}, data={"k": "2"}))
    assert now() == {"k": "2"}
    secrets.failed(RequestError("is forbidden"))
    assert now() == "WaitingForSource"
    assert feature.adjustment(KIND, snapshot({"template": {}}, "Secret")) is None
    assert not feature.watches(KIND)
