from kubefed_py.status.pacing import BURST, SUSTAINED, WINDOW, after_write


def flap(seconds, pace=None, now=0.0):
    """Write as often as allowed. Return the times, and the pace that is left."""
    times, end = [], now + seconds
    while now < end:
        times.append(now)
        pace = after_write(pace, 1, now)
        now += max(pace.wait(1, now), 0)
    return times, pace


def test_flapping_is_slowed_after_a_burst():
    times, _ = flap(600)
    assert times[:3] == [0, WINDOW, 2 * WINDOW]
    assert len(times) <= BURST + 600 / SUSTAINED
    assert times[-1] - times[-2] == SUSTAINED


def test_an_edit_does_not_pay_for_earlier_flapping():
    times, pace = flap(60)
    assert pace.wait(2, times[-1]) == WINDOW


def test_calm_earns_the_burst_back():
    _, pace = flap(60)
    times, _ = flap(2, pace, 60 + BURST * SUSTAINED)
    assert len(times) == 2 / WINDOW
