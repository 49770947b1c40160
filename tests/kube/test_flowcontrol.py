import asyncio

import pytest

from kubefed_py.kube.flowcontrol import TokenBucket, backoff, next_wait
from tests.clock import now, on_paused_clock


@on_paused_clock
async def test_tokens_refill_at_the_rate_up_to_the_burst():
    bucket = TokenBucket(2, burst=3)
    for wait, tokens in [(0, 3), (0.25, 0), (0.25, 1), (1000, 3)]:
        await asyncio.sleep(wait)
        assert sum(bucket.take() for _ in range(9)) == tokens


@on_paused_clock
async def test_waiters_line_up():
    bucket = TokenBucket(2, burst=1)

    async def served_at():
        await bucket.wait()
        return now()

    assert await asyncio.gather(*(served_at() for _ in range(3))) == [0, 0.5, 1]


@on_paused_clock
async def test_a_waiter_that_gave_up_delays_nobody():
    bucket = TokenBucket(2, burst=1)
    await bucket.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(bucket.wait(), 0.25)
    await bucket.wait()
    assert now() == 0.5


@pytest.mark.parametrize(("failures", "usual"), [(1, 1), (2, 2), (4, 8), (5, 10), (10**6, 10)])
def test_waiters_back_off_alike_but_do_not_return_together(failures, usual):
    waits = {backoff(failures, first=1, longest=10) for _ in range(20)}
    assert len(waits) > 10
    assert 0.8 * usual <= min(waits) <= max(waits) <= 1.2 * usual


@pytest.mark.parametrize(
    ("code", "header", "waits", "timeout", "expected"),
    [
        pytest.param(429, "2", [], 30, 2, id="throttled"),
        pytest.param(429, "", [], 30, 1, id="throttled by a gateway"),
        pytest.param(500, "1", [], 30, 1, id="server timeout"),
        pytest.param(503, "0", [], 30, 0, id="at once"),
        pytest.param(503, "", [], 30, None, id="not asked to"),
        pytest.param(503, "Fri, 31 Dec 1999 23:59:59 GMT", [], 30, None, id="a date"),
        pytest.param(503, "9" * 5000, [], 30, None, id="nonsense"),
        pytest.param(403, "1", [], 30, None, id="refused"),
        pytest.param(503, "3600", [], 30, 30, id="a long wait is cut"),
        pytest.param(503, "1", [1] * 9, 30, 1, id="the tenth retry"),
        pytest.param(503, "1", [1] * 10, 30, None, id="no eleventh"),
        pytest.param(503, "20", [20], 30, None, id="too long together"),
        pytest.param(503, "5", [], 3, None, id="too long for a probe"),
    ],
)
def test_next_wait(code, header, waits, timeout, expected):
    assert next_wait(code, header, waits, timeout) == expected


def test_a_caller_with_a_deadline_waits_less():
    assert next_wait(503, "10", [], 30, longest=0.5) == 0.5
