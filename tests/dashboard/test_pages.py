import asyncio
import html
import re
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta

import pytest
from yarl import URL

from e2e.harness.simulated import BAD_IMAGE, HEALTHY, NOT_READY, application, member
from kubefed_py.api import names
from kubefed_py.api.rollout import ROLLOUTS, FleetRolloutStatus
from kubefed_py.api.shards import Shard
from kubefed_py.dashboard import links, live
from kubefed_py.dashboard.grid import Fold, Grid, bars
from kubefed_py.dashboard.pages import page
from kubefed_py.dashboard.parts import changes
from kubefed_py.dashboard.pipeline import stages
from kubefed_py.dashboard.states import Look
from kubefed_py.delivery.models import KUSTOMIZATIONS, NAME_LABEL, NAMESPACE_LABEL
from kubefed_py.errors import KubeFedError
from kubefed_py.objects import Key, timestamp
from kubefed_py.problems.reading import ViewUpdate
from kubefed_py.status.liveness import Liveness, Outage
from tests.dashboard.views import NOW, fleet_of, healthy, view_of

WEB = Key("shop", "web")
WEB_PAGE = "/objects/federateddeployments.types.kubefed.io/shop/web"
BEHIND = {"status": "WaitingForRollout", "health": "Progressing", "desiredReplicas": 2}
MARKUP = "\"'><x-markup a=b>{{ 7 * 7 }}`<x-markup>`"


async def no_details(*_):
    raise KubeFedError("the host does not answer")


async def text_of(fleet, url):
    markup = " ".join((await page(fleet, URL(url), no_details)).values())
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def delivery(key, status, reason, message=""):
    ready = {"type": "Ready", "status": status, "reason": reason, "message": message}
    conditions = [ready | {"observedGeneration": 1}]
    return KUSTOMIZATIONS.manifest(key, status={"observedGeneration": 1, "conditions": conditions})


def shop():
    owned = {NAME_LABEL: "base", NAMESPACE_LABEL: "shop"}
    return fleet_of(
        member("east", {"tier": "edge"}),
        member("west"),
        application(WEB, {"east": BAD_IMAGE, "west": HEALTHY}),
        application(Key("shop", "cache"), {"west": HEALTHY}, owned),
        application(Key("bank", "ledger"), {"east": HEALTHY}),
        delivery(Key("shop", "base"), "True", "ReconciliationSucceeded"),
        delivery(Key("wiki", "docs"), "False", "FetchFailed"),
    )


def outline(grid):
    return " ".join(f"{'>' * depth}{item.name}" for depth, item in grid.page.items)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "bank >ledger shop >base >>cache >web wiki >docs"),
        ("closed=shop", "bank >ledger shop wiki >docs"),
        ("q=WEB", "shop >web"),
        ("q=shop/base", "shop >base >>cache"),
        ("q=deployment+bank", "bank >ledger"),
        ("show=unhealthy", "shop >web wiki >docs"),
        ("members=tier%3Dedge", "bank >ledger shop >web"),
        ("members=wes", "shop >base >>cache >web"),
        ("members=west&show=unhealthy", ""),
        ("members=a%3D(", ""),
        ("page=%C2%B2", "bank >ledger shop >base >>cache >web wiki >docs"),
    ],
)
def test_the_url_filters_and_folds_the_grid(query, expected):
    assert outline(Grid(shop(), URL(f"/?{query}"))) == expected


def test_a_closed_fold_shows_the_worst_that_it_hides():
    grid = Grid(shop(), URL("/?closed=shop&closed=wiki"))
    folds = {item.name: item for _, item in grid.page.items if isinstance(item, Fold)}
    assert folds["shop"].mark_in("east") == (Look.FAILED, "1 failed")
    assert folds["shop"].mark_in("west") == (Look.HEALTHY, "2 healthy")
    assert folds["wiki"].own_mark == (Look.FAILED, "FetchFailed")
    assert grid.summary(folds["shop"]).word == "Failed in east"
    assert grid.strip(folds["shop"]) == bars([Look.FAILED, Look.HEALTHY])


def test_a_large_grid_starts_folded_and_is_paged():
    fleet = fleet_of(*healthy(2, 2, 150))
    grid = Grid(fleet, URL("/"))
    assert outline(grid) == "ns00 ns01"
    first = Grid(fleet, grid.page.items[0].item.toggled)
    second = Grid(fleet, first.page.next)
    assert (len(first.page.items), len(second.page.items), second.page.next) == (100, 52, None)
    assert outline(Grid(fleet, first.page.items[0].item.toggled)) == "ns00 ns01"


async def test_an_objects_page_lists_the_member_that_was_clicked():
    fleet = fleet_of(*healthy(40, 1, 1))
    [ref] = fleet.objects
    parts = await page(fleet, links.to_object(ref, "m030"), no_details)
    assert "chosen" in parts["member/m030"]
    assert "member/m000" not in parts


@pytest.mark.parametrize("members", [3, 20, 200])
async def test_one_change_resends_one_line_of_the_grid(members):
    objects = healthy(members, 1, 30)
    before = fleet_of(*objects)
    entries = dict.fromkeys(before.members, HEALTHY) | {"m001": BAD_IMAGE}
    broken = view_of(application(Key("ns00", "app07"), entries)).objects
    after = before.updated(replace(before.view, objects={**before.view.objects, **broken}))
    assert sum(after.objects[ref] is not each for ref, each in before.objects.items()) == 1
    sent = changes(*[await page(each, URL("/"), no_details) for each in (before, after)])
    line = "line/federateddeployments.types.kubefed.io/ns00/app07"
    assert sent.keys() == {"bar", "title", "problems", "problem/1", line}
    assert sum("<tr" in markup for markup in sent.values()) == 1


@pytest.mark.parametrize(
    ("entry", "look", "word"),
    [
        ({}, Look.HEALTHY, "Healthy"),
        (BAD_IMAGE, Look.FAILED, "ImagePullBackOff"),
        (BAD_IMAGE | {"health": "Progressing"}, Look.FAILED, "ImagePullBackOff"),
        ({"health": "Progressing", "reason": "Unschedulable"}, Look.PROGRESSING, "Unschedulable"),
        (NOT_READY, Look.UNKNOWN, "ClusterNotReady"),
        ({"status": "CreationFailed", "health": "Failed"}, Look.FAILED, "CreationFailed"),
        ({"status": "RemovalHeld", "health": "Failed", "reason": "Data"}, Look.HELD, "RemovalHeld"),
        (BEHIND | {"olderRevision": {"health": "Healthy"}}, Look.WAITING, "WaitingForRollout"),
        (BEHIND | {"olderRevision": BAD_IMAGE}, Look.FAILED, "ImagePullBackOff"),
        ({"status": "OfALaterRelease"}, Look.PROGRESSING, "OfALaterRelease"),
    ],
)
def test_the_mark_of_a_copy(entry, look, word):
    [obj] = fleet_of(application(WEB, {"a": entry})).objects.values()
    assert obj.copies(["a"])["a"].mark == (look, word)
    assert obj.look_in("a") is look


@pytest.mark.parametrize(
    ("older", "word"),
    [
        ({"health": "Healthy"}, "Restored"),
        ({"health": "Progressing", "reason": "NoStatus"}, "NoStatus"),
        (None, "WaitingForRollout"),
    ],
)
def test_an_undone_copy_is_restored_once_its_older_revision_is_healthy(older, word):
    web = application(WEB, {"a": BEHIND | {"readyReplicas": 2, "olderRevision": older}})
    web["status"]["conditions"][-1] |= {"status": "True", "reason": "RolloutUndone"}
    [obj] = fleet_of(web).objects.values()
    assert obj.copies(["a"])["a"].mark.word == word
    assert obj.mark == (Look.HELD, "RolloutUndone")


async def test_nothing_is_called_healthy_without_a_controller_or_a_report():
    dead = Liveness((Outage(Shard(), "lease", "it stopped"),))
    text = await text_of(fleet_of(*healthy(1, 1, 1), liveness=dead), "/")
    assert "No controller is alive" in text
    assert "m000 Unknown" in text
    assert "app00 Deployment Unknown" in text

    edited = application(WEB, {"a": HEALTHY})
    edited["metadata"]["generation"] = 2
    assert "web Deployment Pending" in await text_of(fleet_of(member("a"), edited), "/")


def rollout_status(phase="Progressing", wave="b", states=("Healthy", "Healthy", "Waiting"), ago=60):
    waves = [{"name": name, "clusterSelector": {}, "soak": "10m"} for name in "abc"]
    soaking = {"name": "b", "elapsedSeconds": 30}
    if ago is not None:
        soaking["healthySince"] = timestamp(NOW - timedelta(seconds=ago))
    return {
        "phase": phase,
        "wave": wave,
        "release": 2,
        "strategy": {"waves": waves},
        "releases": [{"number": 2, "objects": {}, "source": MARKUP, "published": timestamp(NOW)}],
        "members": [{"name": w, "wave": w, "state": s} for w, s in zip("abc", states, strict=True)],
        "waves": [{"name": "a", "passed": True}, soaking],
        "message": MARKUP,
    }


@pytest.mark.parametrize(
    ("given", "words", "soak"),
    [
        ({}, "Passed Soaking Waiting", (NOW + timedelta(minutes=9), 570)),
        ({"ago": 3600}, "Passed Soaking Waiting", (None, 570)),
        ({"ago": None}, "Passed Progressing Waiting", None),
        ({"phase": "AwaitingApproval", "ago": None}, "Passed AwaitingApproval Waiting", None),
        (
            {"phase": "Stopped", "states": ("Healthy", "Failed", "Waiting"), "ago": None},
            "Passed Failed Waiting",
            None,
        ),
        ({"phase": "Complete", "states": [None] * 3}, "Passed Passed Passed", None),
        ({"phase": "Undone", "states": [None, "Blocked", None]}, "Restored Blocked Restored", None),
    ],
)
def test_the_stages_of_a_rollout(given, words, soak):
    found = list(stages(FleetRolloutStatus.parse(rollout_status(**given)), [], NOW))
    assert " ".join(stage.mark.word for stage in found) == words
    assert found[1].soak == soak


def test_a_member_whose_earlier_release_fails_is_not_restored():
    status = FleetRolloutStatus.parse(rollout_status(phase="Undone", states=[None] * 3))
    fleet = fleet_of(application(WEB, {"a": {}, "b": BEHIND | {"olderRevision": BAD_IMAGE}}))
    words = [stage.mark.word for stage in stages(status, fleet.objects.values(), NOW)]
    assert words == ["Restored", "ImagePullBackOff", "Restored"]


async def test_the_names_of_parts_survive_a_browsers_parser():
    parts = await page(fleet_of(), URL("/a%00%0Db", encoded=True), no_details)
    assert all(name.isprintable() for name in parts)


@pytest.mark.parametrize(
    "url",
    [
        "/",
        WEB_PAGE,
        "/members/a",
        "/removals",
        "/rollouts",
        "/rollouts/shop/r",
        URL("/").with_query(q=MARKUP, members=MARKUP, open=MARKUP),
        links.to_member(MARKUP),
    ],
)
async def test_what_others_wrote_stays_text(url):
    loss = {"total": 1, "objects": [MARKUP], "unlisted": [MARKUP]}
    held = {"status": "RemovalHeld", "reason": "Data", "message": MARKUP, "loss": loss}
    web = application(WEB, {"a": BAD_IMAGE | {"reason": MARKUP, "message": MARKUP}, "b": held})
    web["metadata"]["annotations"] = {names.MEMBERS_ANNOTATION: "a,b"}
    web["status"]["warnings"] = [MARKUP]
    rollout = ROLLOUTS.manifest(Key("shop", "r"), status=rollout_status())
    fleet = fleet_of(member("a", {"note": MARKUP}, failure=MARKUP), member("b"), web, rollout)
    markup = "".join((await page(fleet, URL(url), no_details)).values())
    assert "&lt;x-markup a=b&gt;{{ 7 * 7 }}" in markup
    assert "<x-markup" not in markup


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/", "No members yet"),
        ("/rollouts", "No rollouts"),
        ("/removals", "No removals are held"),
        ("/members/a", "'a' is not joined"),
        (WEB_PAGE, "There is no federateddeployments.types.kubefed.io shop/web"),
        ("/rollouts/shop/web", "There is no FleetRollout shop/web"),
        ("/api/v1/secrets", "There is no such page"),
    ],
)
async def test_the_pages_of_an_empty_host(url, expected):
    assert expected in await text_of(fleet_of(), url)


async def test_an_invalid_steering_annotation_hides_no_rollout():
    web = application(WEB, {})
    web["metadata"]["annotations"] = {names.STEERING_ANNOTATION: "{"}
    shown = ROLLOUTS.manifest(Key("shop", "federateddeployment-web"), status=rollout_status())
    shown["metadata"]["ownerReferences"] = [{"uid": "1"}]
    text = await text_of(fleet_of(web, shown), "/rollouts")
    assert "web Deployment shop Progressing" in text
    assert "must be JSON" in text


async def test_a_page_that_fails_says_so_and_recovers():
    odd = member("a")
    odd["metadata"]["labels"] = {"a": "1", 2: "cannot be sorted"}
    pages = live.LivePages(None, fleet_of(odd))

    async def updates():
        yield ViewUpdate(view_of(member("a")), frozenset())

    async with aclosing(pages.follow(URL("/"))) as followed:
        assert "This page cannot be made" in (await anext(followed))["page"]
        parts, _ = await asyncio.gather(anext(followed), pages.take(updates()))
        assert "Nothing is federated yet" in parts["title"]
