"""`get`, on a server that plays a host and its members. `e2e/test_get.py` has real ones."""

import asyncio
import json
import threading
from collections import Counter

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from e2e.harness.proxy import refusal
from kubefed_py.admin import get
from kubefed_py.cli import output

MEMBERS = ("a", "b", "c")
PODS = {"name": "pods", "kind": "Pod", "namespaced": True, "shortNames": ["po"]}
DISCOVERY = {
    "api": {"kind": "APIVersions", "versions": ["v1"]},
    "apis": {"kind": "APIGroupList", "groups": []},
    "api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [PODS]},
}


def stored(name, **labels):
    return {"metadata": {"name": name, "uid": "u", "resourceVersion": "1", "labels": labels}}


def listed(items):
    return {"metadata": {"resourceVersion": "1"}, "items": items}


def table(name, more=""):
    return {
        "apiVersion": "meta.k8s.io/v1",
        "kind": "Table",
        "metadata": {"continue": more},
        "columnDefinitions": [{"name": "Name"}, {"name": "Node", "priority": 1}],
        "rows": [{"cells": [name, None], "object": stored(name)}],
    }


class FakeFleet:
    """Each cluster is under a path with its name. A member has two pods, on two pages."""

    def __init__(self):
        self.replies = {}
        """By member: a coroutine function that answers for its pods."""
        self.asked = Counter()

    async def handle(self, request):
        _, cluster, path = request.path.split("/", 2)
        last = path.rpartition("/")[2]
        self.asked[cluster] += 1
        if last == "healthz":
            return web.Response(text="ok")
        if last == "pods" and cluster in self.replies:
            return await self.replies[cluster]()
        replies = {
            "kubefed": stored("kubefed") | {"spec": {"scope": "Cluster"}},
            "kubefedclusters": listed([stored(name, zone=name) for name in MEMBERS]),
            "federatedtypeconfigs": listed([]),
            "pods": table("two") if "continue" in request.query else table("one", "more"),
        }
        reply = DISCOVERY.get(path) or replies.get(last)
        return web.json_response(reply) if reply else refusal(403, "Forbidden")


@pytest.fixture
async def fake(tmp_path):
    fleet = FakeFleet()
    async with RawTestServer(fleet.handle) as server:
        clusters = {name: f"http://127.0.0.1:{server.port}/{name}" for name in ("host", *MEMBERS)}
        config = {
            "current-context": "host",
            "clusters": [{"name": n, "cluster": {"server": url}} for n, url in clusters.items()],
            "contexts": [{"name": n, "context": {"cluster": n}} for n in clusters],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield fleet


@pytest.fixture
def run(kubefedctl, monkeypatch):
    monkeypatch.setattr(get, "_PATIENCE", 60)
    return lambda arguments: asyncio.to_thread(kubefedctl, "get", *arguments.split())


@pytest.mark.parametrize(
    ("flags", "lines"),
    [
        pytest.param("", ["CLUSTER   NAME", "b         one", "b         two"], id="table"),
        pytest.param(
            "-o wide",
            ["CLUSTER   NAME     NODE", "b         one      <none>", "b         two      <none>"],
            id="wide",
        ),
        pytest.param("-o name", ["b pod/one", "b pod/two"], id="name"),
    ],
)
async def test_every_page_of_the_chosen_members_is_printed(fake, run, flags, lines):
    code, out, err = await run(f"po --cluster=a,b --cluster-selector=zone!=a {flags}")
    assert (code, out.splitlines(), err) == (0, lines, "")
    assert set(fake.asked) == {"host", "b"}


async def test_a_member_that_hangs_delays_no_other(fake, run, monkeypatch):
    others_are_printed = threading.Event()
    say = output.say

    def watch(text):
        say(text)
        if text.split() == ["c", "two"]:
            others_are_printed.set()

    async def late():
        assert await asyncio.to_thread(others_are_printed.wait, 20)
        return web.json_response(table("late"))

    fake.replies["a"] = late
    monkeypatch.setattr(output, "say", watch)
    monkeypatch.setattr(get, "_PATIENCE", 0.05)
    code, out, err = await run("pods --cluster=a,c")
    assert out.splitlines() == [
        "CLUSTER   NAME",
        "c         one",
        "c         two",
        "a         late",
    ]
    assert (code, err) == (0, "waiting for a\n")


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        pytest.param(lambda: refusal(403, "no\x1b[2J"), "no [2J", id="refusal"),
        pytest.param(
            lambda: web.json_response(table("x") | {"rows": [{"cells": 1}]}),
            "does not answer like a Kubernetes API server",
            id="nonsense",
        ),
    ],
)
async def test_a_member_that_fails_is_named(fake, run, reply, complaint):
    async def answer():
        return reply()

    fake.replies["b"] = answer
    code, out, err = await run("pods -o name")
    assert (code, out.split()[::2]) == (255, ["a", "a", "c", "c"])
    assert err.startswith("error: b: ")
    assert err.endswith(f"{complaint}\n")


async def test_a_server_without_tables_gives_names(fake, run):
    async def objects():
        return web.json_response(listed([stored("plain")]))

    fake.replies["a"] = objects
    _, out, _ = await run("pods --cluster=a")
    assert out.splitlines() == ["CLUSTER   NAME     CREATED AT", "a         plain    <none>"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("pods,nodes", "give one kind"),
        ("pods/a b", "at most one name"),
        ("pods/", "the name is empty"),
        ("pods a -A", "use -n in place of -A"),
        ("pods a -l x=y", "not both"),
        ("pods -l =", "--selector"),
        ("pods --cluster=d", "no member is named 'd'"),
        ("pods --cluster-selector=zone=d", "matches no member"),
        ("widgets", "no member serves 'widgets'"),
        ("all", "name one kind"),
        ("FederatedDeployment", "for the host's objects"),
        ("pods.v2.", "no member serves"),
    ],
)
async def test_bad_requests(fake, run, arguments, complaint):
    code, out, err = await run(arguments)
    assert (code, out) == (255, "")
    assert complaint in err


async def test_stored_credentials_are_only_for_those_who_may_read_them(fake, run, tmp_path):
    config = json.loads((tmp_path / "kubeconfig").read_text())
    config["contexts"] = [each for each in config["contexts"] if each["name"] != "a"]
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    code, out, err = await run("pods -o name --cluster=a,b")
    assert (code, out) == (255, "b pod/one\nb pod/two\n")
    assert err.startswith("error: a: you may not read its Secret on the host; add a context")
    assert "a" not in fake.asked
