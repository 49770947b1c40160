from datetime import UTC, datetime

import pytest

from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.schedule import CronSchedule

SATURDAY = datetime(2026, 1, 3, 12, 5, tzinfo=UTC)
TICKS = {
    "never the moment itself": ("5 * * * *", "01-03 13:05"),
    "a step from a value": ("5/20 * * * *", "01-03 12:25"),
    "a list and a range": ("0 1,14-16 * * *", "01-03 14:00"),
    "names in any case": ("0 0 ? feb Mon-TUE", "02-02 00:00"),
    "either day field": ("0 0 20 * 1", "01-05 00:00"),
    "a stepped day is restricted": ("0 0 */2 * 0", "01-04 00:00"),
    "a step does not reach a weekday 7": ("0 0 * * 1/2", "01-05 00:00"),
    "weekly": ("@weekly", "01-04 00:00"),
    "a leap day": ("0 0 29 2 *", "02-29 00:00"),
    "an impossible date or a weekday": ("0 0 30 2 1", "02-02 00:00"),
}


@pytest.mark.parametrize(("text", "tick"), TICKS.values(), ids=TICKS)
def test_next_tick(text, tick):
    assert f"{CronSchedule.read(text).after(SATURDAY):%m-%d %H:%M}" == tick


@pytest.mark.parametrize(
    "text",
    [
        *("", "* * * * * *", "* * * * 7", "0 0 L * *", "0 0 * * 1#2", "TZ=UTC * * * *"),
        *("5-1 * * * *", "*/0 * * * *", "0 0 0 * *", "mon * * * *"),
        # Kyverno admits these, and never runs them.
        *("@every 1h", "@midnight", "*/90 * * * *"),
    ],
)
def test_refused(text):
    with pytest.raises(InvalidError, match=r"^spec\.schedule: "):
        CronSchedule.read(text)


@pytest.mark.parametrize("text", ["0 0 30 2 *", "0 0 31 4,6 ?"])
def test_hazard_an_impossible_date_is_refused_and_so_never_due(text):
    with pytest.raises(InvalidError, match="day-of-month"):
        CronSchedule.read(text)
