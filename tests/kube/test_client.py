"""The client against a stand-in on loopback, which gives the replies that no real server would."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes_asyncio.client import ApiClient, Configuration

from e2e.harness.proxy import NONSENSE, nonsense, not_found, plain_404, refusal
from kubefed_py.cleanup.calls import ApiRequest
from kubefed_py.cleanup.sources import ClusterObjectSource
from kubefed_py.kube.builtin import PODS
from kubefed_py.kube.client import Client
from kubefed_py.kube.connection import Connection
from kubefed_py.kube.discovery import discover, survey
from kubefed_py.kube.errors import ApiError, RequestError, UnreachableError
from kubefed_py.kube.fence import may_write
from kubefed_py.kube.informer import Informer
from kubefed_py.kube.store import Store
from kubefed_py.objects import Key, Resource

BOXES, KEY = Resource("example.com", "v1", "boxes", "Box"), Key("home", "a")
BOX = BOXES.manifest(KEY, {"uid": "1", "resourceVersion": "1"})


async def watch(client):
    return [event async for event in client.watch(BOXES, "1")]


VERBS = {
    "find": lambda client: client.find(BOXES, KEY),
    "list": lambda client: client.items(BOXES),
    "read a list": lambda client: client.read(BOXES.collection()),
    "watch": watch,
    "create": lambda client: client.create(BOXES, BOX),
    "apply": lambda client: client.apply(BOXES, BOX),
    "patch": lambda client: client.patch(BOXES, KEY, {}),
    "status": lambda client: client.set_status(BOXES, KEY, "1", {}),
    "delete": lambda client: client.delete(BOXES, KEY),
    "discover": discover,
    "survey": survey,
    "read a group": lambda client: client.read(BOXES.root),
    "openapi": lambda client: client.read(f"/openapi/v3{BOXES.root}"),
}
every_verb = pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)


def discovery(version="v1", plural="boxes", *, namespaced=True):
    group = {"name": BOXES.group, "versions": [{"version": version}]}
    return {
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {"kind": "APIGroupList", "groups": [group]},
        BOXES.root: {
            "kind": "APIResourceList",
            "groupVersion": BOXES.api_version,
            "resources": [{"name": plural, "namespaced": namespaced}],
        },
    }


@asynccontextmanager
async def serving(otherwise, pages=None):
    """Yield a client of a server with these JSON pages by path. `client.asked` lists the paths."""

    async def answer(request):
        client.asked.append(request.path)
        page = (pages or {}).get(request.path)
        return await otherwise(request) if page is None else web.json_response(page)

    async with (
        RawTestServer(answer) as server,
        Client(Connection(str(server.make_url("")), verify=False), "test") as client,
    ):
        client.asked = []
        yield client


def retry_after(seconds, code=503):
    return refusal(code, "busy", **{"Retry-After": str(seconds)})


def always(make):
    async def answer(_request):
        return make()

    return answer


@every_verb
@pytest.mark.parametrize(
    "gateway",
    [plain_404, always(lambda: refusal(404, "no route"))],
    ids=["text", "nameless Status"],
)
async def test_a_gateways_404_is_an_outage(verb, gateway):
    async with serving(gateway) as client:
        with pytest.raises(UnreachableError, match="HTTP 404"):
            await verb(client)


@pytest.mark.parametrize("verb", ["find", "list", "watch", "patch", "delete"])
@pytest.mark.parametrize(
    "pages",
    [
        pytest.param(discovery(), id="discovery lists the type"),
        pytest.param({"/apis": discovery()["/apis"]}, id="the group is not routed"),
        pytest.param(discovery() | {"/apis": {}}, id="nonsense for the groups"),
        pytest.param(discovery() | {BOXES.root: {"resources": []}}, id="nonsense for the group"),
    ],
)
async def test_a_404_that_discovery_does_not_confirm_is_an_outage(verb, pages):
    async with serving(plain_404, pages) as client:
        with pytest.raises(UnreachableError, match="HTTP 404"):
            await VERBS[verb](client)


@pytest.mark.parametrize(
    ("pages", "requests"),
    [
        pytest.param({"/apis": {"kind": "APIGroupList", "groups": []}}, 2, id="no group"),
        pytest.param(discovery(version="v2"), 2, id="another version"),
        pytest.param(discovery(plural="bags"), 3, id="other types"),
        pytest.param(discovery(namespaced=False), 3, id="another scope"),
    ],
)
async def test_discovery_confirms_that_a_type_is_absent(pages, requests):
    async with serving(plain_404, pages) as client:
        assert await client.find(BOXES, KEY) is None
        assert len(client.asked) == requests


async def test_an_object_is_absent_only_if_the_404_names_it():
    async with serving(always(lambda: not_found("a"))) as client:
        assert await client.find(BOXES, KEY) is None
        assert len(client.asked) == 1
        with pytest.raises(UnreachableError):
            await client.delete(BOXES, Key("home", "b"))


async def test_a_read_is_repeated_once_discovery_lists_its_type():
    answers = [web.json_response(BOX), await plain_404(None)]
    async with serving(always(answers.pop), discovery()) as client:
        assert await client.find(BOXES, KEY) == BOX


@every_verb
async def test_nonsense_is_an_error_and_never_absence(verb):
    for reply in NONSENSE:
        if verb is watch and reply == (200, ""):
            continue  # a watch may end without an event
        async with serving(nonsense([reply])) as client:
            with pytest.raises(RequestError) as raised:
                await verb(client)
        assert getattr(raised.value, "code", 500) == 500, reply


async def test_nonsense_is_no_empty_list_to_a_cleanup_policy():
    async with serving(nonsense([(200, "{}")])) as client:
        with pytest.raises(UnreachableError):
            await ClusterObjectSource(lambda: client).reply(
                ApiRequest.read(BOXES.collection(), None, ""), "a"
            )


@pytest.mark.parametrize(
    "metadata",
    [{"name": "b"}, {"uid": None}, {"labels": {"a": 1}}, {"managedFields": ["a"]}],
    ids=str,
)
async def test_an_object_must_be_the_one_asked_for_and_well_formed(metadata):
    odd = {"metadata": BOX["metadata"] | metadata}
    async with serving(plain_404, {BOXES.path(KEY): odd}) as client:
        with pytest.raises(UnreachableError):
            await client.find(BOXES, KEY)


def test_an_odd_status_has_only_the_fields_that_make_sense():
    details = {"name": 1, "kind": "a", "causes": [1, {"field": None}]}
    error = ApiError(422, {"message": ["a"], "reason": {}, "details": details})
    assert (str(error), error.reason) == ("HTTP 422", "")
    assert (error.kind, error.name, error.causes) == ("a", "", [])


async def test_a_list_that_never_advances_is_an_error():
    page = {"metadata": {"resourceVersion": "1", "continue": "a"}, "items": []}
    async with serving(plain_404, {BOXES.collection(): page}) as client, asyncio.timeout(5):
        with pytest.raises(UnreachableError):
            await client.items(BOXES)


@pytest.mark.parametrize(("verb", "code"), [("find", 200), ("find", 500), ("watch", 200)])
async def test_a_huge_reply_is_not_read_to_its_end(verb, code):
    ended = []

    async def flood(request):
        answer = web.StreamResponse(status=code)
        await answer.prepare(request)
        for _ in range(100):
            await answer.write(b"a" * 2**20)
        ended.append(True)
        return answer

    async with serving(flood) as client:
        with pytest.raises(RequestError):
            await VERBS[verb](client)
        assert not ended


async def test_a_page_that_is_too_large_is_asked_for_in_smaller_ones(monkeypatch):
    async def answer(request):
        items = [BOX] * int(request.query["limit"])
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})

    monkeypatch.setattr("kubefed_py.kube.client._LARGEST_PAGE", 10_000)
    async with serving(answer) as client:
        assert len(await client.items(BOXES)) == 25


@pytest.mark.parametrize(
    "connection",
    [
        pytest.param(Connection("https://a..invalid", proxy="socks5://a..invalid:1"), id="socks"),
        pytest.param(Connection("https://a.invalid", proxy="http://a..invalid"), id="proxy"),
    ],
)
async def test_an_address_that_cannot_be_encoded_is_unreachable(connection):
    async with Client(connection, "test") as client:
        with pytest.raises(UnreachableError):
            await client.read("/version")


@pytest.mark.parametrize("verb", ["find", "create", "apply", "patch", "delete"])
async def test_a_5xx_is_retried_as_asked_with_the_same_body(verb):
    codes, bodies = [429, 500, 503, 504, 503], []

    async def answer(request):
        bodies.append(await request.read())
        return retry_after(0, codes.pop()) if codes else web.json_response(BOX)

    async with serving(answer) as client:
        assert await VERBS[verb](client) == BOX
    assert bodies == bodies[:1] * 6


@pytest.mark.parametrize("verb", ["find", "watch", "apply"])
async def test_retries_end(verb):
    async with serving(always(lambda: retry_after(0))) as client:
        with pytest.raises(ApiError, match="busy"):
            await VERBS[verb](client)
        assert len(client.asked) == 11


async def test_a_write_is_not_retried_once_the_lease_is_lost():
    async def write():
        may_write.set(lambda: not client.asked)
        await client.apply(BOXES, BOX)

    async with serving(always(lambda: retry_after(0))) as client:
        with pytest.raises(RequestError, match="no longer leads"):
            await asyncio.create_task(write())
        assert len(client.asked) == 1


async def test_a_request_that_waits_to_be_retried_holds_up_no_other():
    refused = asyncio.Event()

    async def answer(_request):
        refused.set()
        return retry_after(30)

    async with serving(answer, {BOXES.path(KEY): BOX}) as client, asyncio.timeout(10):
        waiting = asyncio.create_task(client.create(BOXES, BOX))
        await refused.wait()
        assert await client.get(BOXES, KEY) == BOX
        assert waiting.cancel()


@pytest.mark.parametrize("texts", [["界" * 4096], list(map(str, range(500)))], ids=["long", "many"])
async def test_warnings_do_not_fail_a_request(texts):
    headers = [("Warning", f'299 - "{text}"') for text in texts]
    async with serving(always(lambda: web.json_response(BOX, headers=headers))) as client:
        assert await client.apply(BOXES, BOX) == BOX


def listing(version, names, **metadata):
    stored = {"uid": "1", "resourceVersion": version}
    items = [BOXES.manifest(Key("home", name), stored) for name in names]
    return web.json_response({"metadata": {"resourceVersion": version, **metadata}, "items": items})


def versions(items):
    return [Key.of(each).name + each["metadata"]["resourceVersion"] for each in items]


async def expiring(request):
    """Every token has expired, and `b` went after the first page."""
    if "continue" in request.query:
        return refusal(410, "too old")
    if "limit" in request.query:
        return listing("1", "ab", **{"continue": "b"})
    return listing("2", "acd")


async def test_an_expired_list_is_read_again_in_one_piece():
    async with serving(expiring) as client:
        assert versions(await client.items(BOXES)) == ["a2", "c2", "d2"]
        whole = await ClusterObjectSource(lambda: client).reply(
            ApiRequest.read(BOXES.collection(), None, ""), ""
        )
        assert versions(whole["items"]) == ["a2", "c2", "d2"]


async def test_pages_give_no_item_twice_after_expiry():
    async with serving(expiring) as client:
        pages = [versions(page["items"]) async for page in client.pages(BOXES)]
    assert pages == [["a1", "b1"], ["c2", "d2"]]


async def test_an_informer_holds_and_watches_from_the_list_that_was_read_again():
    store, watched = Store(lambda obj, _: obj, lambda *_: None), asyncio.Queue()

    async def answer(request):
        if "watch" in request.query:
            watched.put_nowait(request.query["resourceVersion"])
        return await expiring(request)

    async with serving(answer) as client, asyncio.timeout(5):
        informer = asyncio.create_task(Informer(client, BOXES, store).run())
        assert await watched.get() == "2"
        informer.cancel()
    assert versions(store.items.values()) == ["a2", "c2", "d2"]


@pytest.mark.parametrize(
    "whole_list",
    [
        pytest.param(lambda: refusal(410, "too old"), id="expires too"),
        pytest.param(lambda: listing("2", "a", **{"continue": "a"}), id="is paged all the same"),
        pytest.param(lambda: listing("2", "a" * 500), id="is too large"),
    ],
)
async def test_an_expired_list_fails_if_it_cannot_be_had_in_one_piece(whole_list, monkeypatch):
    async def answer(request):
        is_paged = request.query.keys() & {"limit", "continue"}
        return await expiring(request) if is_paged else whole_list()

    monkeypatch.setattr("kubefed_py.kube.client._LARGEST_PAGE", 10_000)
    async with serving(answer) as client, asyncio.timeout(5):
        with pytest.raises(ApiError, match="too old"):
            await client.items(BOXES)


async def test_a_group_that_fails_once_is_known_to_be_missing_from_the_catalog():
    pods = {"name": "pods", "kind": "Pod", "namespaced": True, "verbs": ["list", "delete"]}
    logs = pods | {"name": "pods/log"}
    core = {"kind": "APIResourceList", "groupVersion": "v1", "resources": [pods, logs]}
    pages = discovery() | {"/api/v1": core}
    answers = [web.json_response(pages.pop(BOXES.root)), refusal(503, "down")]
    async with serving(always(answers.pop), pages) as client:
        source = ClusterObjectSource(lambda: client)
        assert await source.discover() == ({PODS: True}, {BOXES.group})
        assert (await source.discover())[1] == set()


async def test_a_redirect_is_not_followed():
    async with serving(
        always(lambda: web.Response(status=302, headers={"Location": "/b"}))
    ) as client:
        with pytest.raises(ApiError, match="HTTP 302"):
            await client.create(BOXES, BOX)
        assert client.asked == [BOXES.collection("home")]


async def test_a_path_is_sent_as_it_is():
    async with serving(always(lambda: web.json_response({}))) as client:
        await client.transport.request("DELETE", "/a/b/..")
        assert client.asked == ["/a/b/.."]


async def test_a_callers_api_client_gives_its_current_token_and_headers_and_stays_open():
    tokens, seen = ["Bearer two", "Bearer one"], []

    async def answer(request):
        seen.append((request.headers["Authorization"], request.headers["X-Team"]))
        return web.json_response(BOX)

    async with RawTestServer(answer) as server:
        configuration = Configuration(str(server.make_url("")), {"BearerToken": "Bearer stale"})
        configuration.trust_env = False
        configuration.refresh_api_key_hook = lambda it: it.api_key.update(BearerToken=tokens.pop())
        async with ApiClient(configuration, "X-Team", "shop") as api_client:
            for _ in range(2):
                async with Client(api_client, "test") as client:
                    assert await client.get(BOXES, KEY) == BOX
    assert seen == [("Bearer one", "shop"), ("Bearer two", "shop")]
