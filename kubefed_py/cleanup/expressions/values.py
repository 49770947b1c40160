"""JSON values as numbers, quantities, durations, versions and times, by Go's rules.

A `parse_` function raises ValueError for a value that does not fit. The other readers return None.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import orjson
from semver import Version

from kubefed_py.api.model import seconds

_LONGEST = 128
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_EXPONENT = r"(?:[eE][-+]?[0-9]{1,3})?"
_MULTIPLES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_RFC3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)")
_TWO, _ONE_OR_TWO = r"\d\d", r"\d\d?+"
# What Go takes for each token, and how strptime reads that. Longer ones come before their starts.
_LAYOUT = {
    "January": ("[A-Za-z]{3,9}", "%B"),
    "Jan": ("[A-Za-z]{3}", "%b"),
    "Monday": ("[A-Za-z]{6,9}", "%A"),
    "Mon": ("[A-Za-z]{3}", "%a"),
    "MST": ("UTC|GMT", "%Z"),
    "PM": ("[AP]M", "%p"),
    "Z07:00": (r"Z|[-+]\d\d:\d\d", "%z"),
    "Z0700": (r"Z|[-+]\d{4}", "%z"),
    "-07:00": (r"[-+]\d\d:\d\d", "%z"),
    "-0700": (r"[-+]\d{4}", "%z"),
    ".000000": (r"\.\d{6}", ".%f"),
    ".000": (r"\.\d{3}", ".%f"),
    "2006": (r"\d{4}", "%Y"),
    "002": (r"\d{3}", "%j"),
    "01": (_TWO, "%m"),
    "02": (_TWO, "%d"),
    "03": (_TWO, "%I"),
    "04": (_TWO, "%M"),
    "05": (_TWO, "%S"),
    "06": (_TWO, "%y"),
    "15": (_ONE_OR_TWO, "%H"),
    "_2": (f" ?{_ONE_OR_TWO}", "%d"),
    "1": (_ONE_OR_TWO, "%m"),
    "2": (_ONE_OR_TWO, "%d"),
    "3": (_ONE_OR_TWO, "%I"),
    "4": (_ONE_OR_TWO, "%M"),
    "5": (_ONE_OR_TWO, "%S"),
}
_TOKEN = re.compile(f"({'|'.join(map(re.escape, _LAYOUT))})")
_LONGEST_LAYOUT = 64


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_short_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST


def number(value: Any) -> Decimal | None:
    """Return a number, or the one that a string holds."""
    if not (is_number(value) or _is_short_text(value)):
        return None
    return Decimal(str(value)) if re.fullmatch(_NUMBER + _EXPONENT, str(value)) else None


def quantity(value: Any) -> Decimal | None:
    """Return the size of a Kubernetes quantity, such as `1Gi`."""
    if not _is_short_text(value):
        return None
    found = re.fullmatch(f"({_NUMBER})([KMGTPE]i|[numkMGTPE])", value)
    return Decimal(found[1]) * _MULTIPLES[found[2]] if found else number(value)


def duration(value: Any) -> float | None:
    """Return the seconds in a Go duration string."""
    if not _is_short_text(value):
        return None
    try:
        size = 0 if value == "0" else round(seconds(value.removeprefix("-")), 9)
    except ValueError:
        return None
    return -size if value.startswith("-") else size


def span(value: Any) -> float | None:
    """Return the seconds in a duration string, or a number without its fraction."""
    return value - value % (1 if value >= 0 else -1) if is_number(value) else duration(value)


def version(value: Any) -> Version | None:
    return Version.parse(value) if _is_short_text(value) and Version.is_valid(value) else None


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def parse_time(text: str, layout: str = "") -> datetime:
    """Return the time in `text`, which is in a Go layout, or by default in RFC 3339."""
    if not layout:
        if not _RFC3339.fullmatch(text):
            raise ValueError
        return datetime.fromisoformat(text)
    if len(layout) > _LONGEST_LAYOUT:
        raise ValueError
    pieces = _TOKEN.split(layout)
    forms = [_LAYOUT[token][1] for token in pieces[1::2]]
    # strptime would read 12:30 with no PM as half past midnight.
    if len(set(forms)) < len(forms) or ("%I" in forms) != ("%p" in forms):
        raise ValueError
    # Cut up first, since strptime would take 202611 for 2026-1-1.
    shape = (f"({_LAYOUT[each][0]})" if each in _LAYOUT else re.escape(each) for each in pieces)
    if not (found := re.fullmatch("".join(shape), text, re.ASCII)):
        raise ValueError
    parts = "|".join(map(str.strip, found.groups()))
    read = datetime.strptime(parts, "|".join(forms))  # noqa: DTZ007 - as in Go, no zone means UTC
    return read if read.tzinfo else read.replace(tzinfo=UTC)


def parse_epoch(seconds: str) -> datetime:
    if not re.fullmatch("[-+]?[0-9]+", seconds):
        raise ValueError
    return datetime.fromtimestamp(int(seconds), UTC)


def parse_duration(text: str) -> timedelta:
    if (size := duration(text)) is None:
        raise ValueError
    return timedelta(seconds=size)


def truncated(at: datetime, step: timedelta) -> datetime:
    """Return `at` rounded down to a multiple of `step`, as Go's Time.Truncate does."""
    return at - (at - datetime.min.replace(tzinfo=UTC)) % step if step > timedelta() else at


def format_time(at: datetime) -> str:
    return at.isoformat(timespec="seconds").replace("+00:00", "Z")


def format_duration(span: timedelta) -> str:
    """Return a duration as Go prints it, such as `1h30m0s`."""
    sign = "-" if span < timedelta() else ""
    micros = abs(span) // timedelta(microseconds=1)
    if 0 < micros < 10**6:
        return f"{sign}{micros}\u00b5s" if micros < 1000 else f"{sign}{micros / 1000:g}ms"
    minutes, rest = divmod(micros, 60 * 10**6)
    hours, minutes = divmod(minutes, 60)
    head = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{sign}{head}{rest / 10**6:.8g}s"
