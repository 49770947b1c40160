"""Kyverno's dialect of cron, in UTC."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from kubefed_py.api.model import FieldError

_NAMED = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = {
    "minute": (0, 59),
    "hour": (0, 23),
    "day": (1, 31),
    "month": (1, 12),
    "weekday": (0, 6),
}
_VALUE = "[0-9]{1,2}|[A-Za-z]{3}"
_TERM = re.compile(rf"(?:[*?]|({_VALUE})(?:-({_VALUE}))?)(?:/([0-9]{{1,2}}))?")
_LONGEST = 400


@dataclass(frozen=True)
class CronSchedule:
    """A valid `spec.schedule`."""

    _expression: str

    @classmethod
    def read(cls, text: str) -> "CronSchedule":
        fields = _NAMED.get(text, text).split()
        try:
            if len(fields) != len(_FIELDS) or len(text) > _LONGEST:
                raise ValueError(f"must be five cron fields, or one of {', '.join(_NAMED)}")
            schedule = cls(" ".join(map(_spelt_out, _FIELDS, fields)))
            schedule.after(datetime(2000, 1, 1, tzinfo=UTC))
        except (ValueError, CronSimError) as error:
            raise FieldError("spec.schedule", str(error).lower()) from None
        return schedule

    def after(self, moment: datetime) -> datetime:
        """Return the first tick that is later than `moment`."""
        return next(CronSim(self._expression, moment.astimezone(UTC)))


def _spelt_out(name: str, field: str) -> str:
    """Return a cron field as explicit ranges.

    The library would take `*/2` for any day, and has a weekday 7.
    """
    if field in ("*", "?"):
        return "*"
    low, high = _FIELDS[name]
    terms = []
    for term in field.split(","):
        found = _TERM.fullmatch(term)
        if not found or any(
            part and part.isdecimal() and int(part) > high for part in found.groups()
        ):
            raise ValueError(f"bad {name}; use *, values and steps up to {high}, ranges and lists")
        first, last, step = found.groups()
        last = last or (high if step or not first else first)
        terms.append(f"{first or low}-{last}/{step or 1}")
    return ",".join(terms)
