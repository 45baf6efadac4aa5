"""Dates in the names of users' files."""

import datetime
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from canopyscale.core.errors import CanopyscaleError

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_FIELDS = {
    "%Y": r"(?P<year>19[7-9]\d|20\d\d)",
    "%y": r"(?P<short_year>\d\d)",
    "%m": r"(?P<month>\d\d)",
    "%d": r"(?P<day>\d\d)",
    "%j": r"(?P<day_of_year>\d{3})",
    "%b": rf"(?<![a-z])(?P<month_name>{'|'.join(_MONTHS)})"
    r"(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?(?![a-z])",
}
_FIELDS["%B"] = _FIELDS["%b"]
_SHORTHAND = _FIELDS | {
    "M": r"(?P<month>\d\d?)",
    "D": r"(?P<day>\d\d?)",
    "-": r"[-_. ]",
    "~": r"[-_., ]{0,2}",
    "$": r"(?![a-z])",  # the 10 of "2016_10m" is no month
}
# The most precise first. "X" and "Z" are day and month in whichever order the names agree on.
_SPELLINGS = (
    r"%Y-M-D(?!k?m\b|k?m_)",
    r"%Y%m%d(?:\d{4}|\d{6})?",
    "%Y~%b~D",
    "D~%b~%Y",
    r"%b~D(?!\d)~%Y",
    "X-Z-%Y",
    r"%Y~(?:doy|d)?~%j(?!k?m)",
    r"(?=\d{8})XZ%Y",
    "%Y~%b",
    "%b~%Y",
    "%Y-%m$",
    "%Y%m$",
    "%Y",
)


class Period(NamedTuple):
    """A day, or the month or year of a composite."""

    start: datetime.date
    days: int


def periods_in(paths: Sequence[str], date_format: str | None = None) -> list[Period | None]:
    """The date in each file's name, or in the folders above it if those tell more files apart."""
    if date_format:
        return _periods(paths, [_compile(re.escape(date_format), _FIELDS)])
    day_first, month_first = (
        _periods(paths, [_compile(s.translate(order), _SHORTHAND) for s in _SPELLINGS])
        for order in (str.maketrans("XZ", "DM"), str.maketrans("XZ", "MD"))
    )
    days = [sum(p is not None and p.days == 1 for p in each) for each in (day_first, month_first)]
    if days[0] == days[1] and day_first != month_first:
        path = next(p for p, a, b in zip(paths, day_first, month_first, strict=True) if a != b)
        raise CanopyscaleError(
            f"The date in {path} could have its day or its month first. Say which with "
            '`date_format`, such as "%d-%m-%Y".'
        )
    return day_first if days[0] >= days[1] else month_first


def _compile(spelling: str, fields: dict[str, str]) -> re.Pattern[str]:
    pattern = re.sub("|".join(map(re.escape, fields)), lambda field: fields[field[0]], spelling)
    try:
        return re.compile(rf"(?:(?<!\d)|(?=\D)){pattern}(?:(?!\d)|(?<=\D))", re.IGNORECASE)
    except re.error:
        raise CanopyscaleError(f"date_format = {spelling!r} repeats a field.") from None


def _periods(paths: Sequence[str], patterns: list[re.Pattern[str]]) -> list[Period | None]:
    in_names = _choose([list(_find(path.rpartition("/")[2], patterns)) for path in paths])
    in_folders = _choose(
        [list(_find("-".join(path.split("/")[-4:-1]), patterns)) for path in paths]
    )
    return max(in_names, in_folders, key=lambda periods: len({*periods} - {None}))


def _choose(in_names: list[list[Period]]) -> list[Period | None]:
    # A date that all names share, such as the day of an export, yields to one that varies.
    dated = [found for found in in_names if found]
    choices = range(min(map(len, dated), default=0))
    choice = next((k for k in choices if len({found[k] for found in dated}) > 1), 0)
    return [found[choice] if found else None for found in in_names]


def _find(name: str, patterns: list[re.Pattern[str]]) -> Iterator[Period]:
    for pattern in patterns:
        for match in pattern.finditer(name):
            with suppress(ValueError, KeyError):
                yield _period(match.groupdict())
                name = name[: match.start()] + "#" * len(match[0]) + name[match.end() :]


def _period(fields: dict[str, str]) -> Period:
    if "short_year" in fields:
        fields["year"] = str(1970 + (int(fields["short_year"]) - 70) % 100)
    if "month_name" in fields:
        fields["month"] = str(_MONTHS.index(fields["month_name"].lower()) + 1)
    start = datetime.date(*(int(fields.get(part, 1)) for part in ("year", "month", "day")))
    if start.year < 1970:
        raise ValueError("no year")
    if "day_of_year" in fields:
        return Period(day_of_year(start.year, int(fields["day_of_year"])), 1)
    if "day" in fields:
        return Period(start, 1)
    stamp = pd.Timestamp(start)
    return Period(start, stamp.days_in_month if "month" in fields else 365 + stamp.is_leap_year)


def day_of_year(year: int, day: int) -> datetime.date:
    date = datetime.date(year, 1, 1) + datetime.timedelta(day - 1)
    if date.year != year:
        raise ValueError(f"{year} has no day {day}")
    return date
