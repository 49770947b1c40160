"""A member that misbehaves is not ready, and recovers. Its server is a stand-in on loopback."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from structlog.testing import capture_logs

from e2e.harness.proxy import not_found
from e2e.harness.waiting import eventually
from kubefed_py.api import names
from kubefed_py.api.config import ConfigSpec
from kubefed_py.api.shards import Shard
from kubefed_py.kube.connection import Connection
from kubefed_py.members import nodes
from kubefed_py.members.registry import MemberRegistry
from kubefed_py.plan.placement import Member

NODES, STAMP = "/api/v1/nodes", "/api/v1/namespaces/kube-system/configmaps/"


def node_list(*items):
    return {"metadata": {"resourceVersion": "1"}, "items": items}


@asynccontextmanager
async def member(pages):
    """Yield a running Cluster whose server gives these JSON pages, by the start of their path."""

    async def answer(request):
        for path, page in (*pages.items(), (NODES, node_list())):
            if request.path.startswith(path):
                return web.json_response(page)
        if request.path == "/healthz":
            return web.Response(text="ok")
        return not_found(request.path.rpartition("/")[2])

    host = SimpleNamespace(
        config=ConfigSpec.parse({"scope": "Cluster", "clusterHealthCheck": {"period": "200ms"}}),
        shard=Shard(),
        system_namespace="system",
        served_namespace="",
        identity="",
        joined=(),
        is_paused=lambda _: False,
        is_claiming=lambda _: False,
        session_started=lambda _: None,
        session_ended=lambda _: None,
        cluster_changed=lambda _: None,
    )
    registry = MemberRegistry(host)
    async with RawTestServer(answer) as server:
        registry.put(Member("a"), Connection(str(server.make_url("")), verify=False))
        try:
            yield registry.clusters["a"]
        finally:
            await registry.stop()


async def says(running, message):
    async def check():
        assert running.health
        assert message in running.health.message
        return running.health

    return await eventually(check, 5)


@pytest.mark.parametrize(
    ("path", "page"),
    [
        pytest.param(NODES, {"hello": "world"}, id="no list"),
        pytest.param(NODES, node_list({"metadata": {"name": "a", "labels": 1}}), id="odd labels"),
        pytest.param(
            NODES,
            node_list(
                {"metadata": {"name": "a", "labels": {"topology.kubernetes.io/zone": "a" * 64}}}
            ),
            id="long zone",
        ),
        pytest.param(
            STAMP,
            {
                "metadata": {"name": names.STAMP_NAME, "uid": "1", "resourceVersion": "1"},
                "data": {"member": ["a"]},
            },
            id="odd stamp",
        ),
    ],
)
async def test_a_member_is_not_ready_while_it_answers_nonsense(monkeypatch, path, page):
    monkeypatch.setattr(nodes, "_RETRY_INVALID", 0.05, raising=False)
    pages = {path: page}
    with capture_logs() as logged:
        async with member(pages) as running:
            assert not (await says(running, "does not answer like a Kubernetes API server")).ready
            pages.clear()
            await says(running, "responded with ok")
    assert not any(line.get("exc_info") for line in logged)


@pytest.mark.parametrize("part", ["probe", "survey"])
async def test_a_bug_in_serving_a_member_makes_it_not_ready_until_a_retry_works(monkeypatch, part):
    async def crash(*_):
        await asyncio.sleep(0)
        raise KeyError("a bug")

    monkeypatch.setattr(f"kubefed_py.members.member.{part}", crash)
    async with member({}) as running:
        assert not (await says(running, "an internal error")).ready
        monkeypatch.undo()
        await says(running, "responded with ok")


async def test_a_new_version_of_a_member_that_stayed_ready_is_noticed(monkeypatch):
    monkeypatch.setattr("kubefed_py.members.member._PROBES_PER_VERSION", 2)
    pages = {"/version": {"gitVersion": "v1.33.0"}}

    async def has(version):
        assert running.health
        assert (running.health.ready, running.health.version) == (True, version)

    async with member(pages) as running:
        await eventually(lambda: has("v1.33.0"), 5)
        pages["/version"] = {"gitVersion": "v1.34.0"}
        await eventually(lambda: has("v1.34.0"), 5)
