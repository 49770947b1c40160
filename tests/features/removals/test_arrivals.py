import pytest

from kubefed_py.features.removals.arrivals import Arrivals


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.mark.parametrize(("count", "lull"), [(1, 0.3), (9, 0.3), (10, 1.0)])
def test_a_batch_ends_with_a_lull_that_is_longer_for_many(clock, count, lull):
    arrivals = Arrivals(clock)
    assert arrivals.wait == 0
    assert len({arrivals.add() for _ in range(count)}) == 1
    assert arrivals.wait == pytest.approx(lull)
    clock.now += lull
    assert arrivals.wait == 0


def test_a_change_that_goes_on_is_judged_every_ten_seconds_and_stays_one(clock):
    arrivals, began = Arrivals(clock), clock.now
    change = arrivals.add()
    while arrivals.wait:
        clock.now += 0.25
        arrivals.add()
    assert clock.now - began == 10
    arrivals.close_batch()
    clock.now += 0.25
    assert arrivals.add() == change


def test_a_change_is_current_until_the_next_or_for_five_seconds(clock):
    arrivals = Arrivals(clock)
    first = arrivals.add()
    arrivals.close_batch()
    clock.now += 1
    assert arrivals.is_current(first)
    second = arrivals.add()
    assert (arrivals.is_current(first), arrivals.is_current(second)) == (False, True)
    clock.now += 6
    assert not arrivals.is_current(second)
