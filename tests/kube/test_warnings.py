import asyncio

import pytest
from aiohttp import web

from kubefed_py.kube import warnings
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.redaction import redacted
from tests.kube.test_client import BOX, BOXES, KEY, VERBS, always, serving

REPLY = BOX | {"kind": "BoxList"}
POLICY = "Validation failed for ValidatingAdmissionPolicy 'a' with binding 'b'"


def warning(*texts, status=200):
    headers = [("Warning", f'299 - "{text}"') for text in texts]
    return always(lambda: web.json_response(REPLY, status=status, headers=headers))


@pytest.mark.parametrize(
    ("header", "texts"),
    [
        (r'299 - "a \"b\", c\\"', ['a "b", c\\']),
        ('299 - "a", 299 host:1 "b" "Fri, 31 Dec 1999 23:59:59 GMT",299 - "c"', ["a", "b", "c"]),
        ('110 - "stale", 299 - "a"', ["a"]),
        ('299 - ""', []),
        ('299 - "unfinished', []),
        ("nonsense", []),
    ],
)
def test_parse(header, texts):
    assert warnings.parse([header]) == texts


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ('would violate PodSecurity "baseline:latest": hunter2', 'would violate PodSecurity "base'),
        (f"{POLICY}: hunter2", f"{POLICY}; the rest"),
        ("v1 Endpoints is deprecated in v1.33+; hunter2", "v1 Endpoints is deprecated in v1.33+;"),
        ('unknown field "spec.a[0].b"', 'unknown field "spec.a[0].b"'),
        ("hunter2 is weak", "the server's warning"),
        ('a hunter2 would violate PodSecurity "hunter2"', "the server's warning"),
    ],
)
def test_outline(text, start):
    assert warnings.outline(text).startswith(start)
    assert "hunter2" not in warnings.outline(text)


@pytest.mark.parametrize("verb", ["find", "create", "apply", "patch", "status", "delete", "list"])
async def test_each_warning_is_heard_once_unless_it_is_for_a_list(verb):
    async with serving(warning("a", "b", "a")) as client:
        with warnings.collected(sensitive=False) as said:
            for _ in range(2):
                await VERBS[verb](client)
    assert said == ([] if verb == "list" else ["a", "b"])


async def test_only_the_innermost_listener_of_the_task_hears():
    async def answer(request):
        return await warning(request.method)(request)

    async def listen(verb):
        with warnings.collected(sensitive=False) as said:
            await VERBS[verb](client)
        return said

    async with serving(answer) as client:
        with warnings.collected(sensitive=False) as outer:
            assert await asyncio.gather(listen("find"), listen("create")) == [["GET"], ["POST"]]
            await client.delete(BOXES, KEY)
    assert outer == ["DELETE"]


async def test_a_refusal_may_come_with_warnings():
    async with serving(warning("a", status=422)) as client:
        with warnings.collected(sensitive=False) as said, pytest.raises(ApiError):
            await client.apply(BOXES, BOX)
    assert said == ["a"]


@pytest.mark.parametrize(
    ("resource", "by_listener", "by_writer"),
    [(SECRETS, False, False), (BOXES, True, False), (BOXES, False, True)],
)
async def test_no_value_of_a_sensitive_object_is_heard(resource, by_listener, by_writer):
    async with serving(warning(f"{POLICY}: hunter2")) as client:
        with warnings.collected(sensitive=by_listener) as said, redacted(when=by_writer):
            await client.apply(resource, BOX)
    assert said == [warnings.outline(f"{POLICY}: hunter2")]
