"""The timestamps in the names of one camera's images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

from bev.arrays import Array
from bev.datasets.timestamps import SMALLEST_TIMESTAMP, seconds_in_names
from bev.errors import InputError, notice

NUMBER = re.compile(r"\d+(?:\.\d+)?")

_FRACTION = r"(?:(?P<mark>[.,_:-]?)(?P<fraction>\d{1,9}))?(?!\d)"
_DATE = r"\d{4}[-_.]\d\d?[-_.]\d\d?|\d\d[-_.]\d\d[-_.](?:\d{4}|\d\d)|\d{8}"
_APART = r"(?P<hour>\d\d?)[-_.:h](?P<minute>\d\d?)[-_.:m](?P<second>\d\d?)s?"
_JOINED = r"(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)"
_CLOCKS = [
    re.compile(rf"(?<!\d){form}{_FRACTION}")
    for form in (
        rf"(?P<date>{_DATE})\D{{1,4}}{_APART}",
        rf"(?P<date>{_DATE})\D{{1,4}}{_JOINED}",
        rf"(?P<date>20\d{{6}}){_JOINED}",
        rf"(?P<date>)(?=\d\d([-:h]|[_.]\d\d[_.]\d\d[_.]\d{{3}})){_APART}",
    )
]
_DATE_ORDERS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%y-%m-%d", "%d-%m-%y", "%m-%d-%y", "%Y%m%d")
_SPLIT_SECONDS = [
    re.compile(rf"(?<![\d.])(?P<whole>{whole})(?P<mark>{mark})(?P<fraction>{fraction})(?!\d)")
    for whole, mark, fraction in (
        (r"\d{10}", "[.,_-]", r"\d{1,9}"),  # Unix time
        (r"\d{1,9}", "[_-]", r"\d{9}"),  # a simulator's, or since a robot started
    )
]
_LONG_NUMBER = re.compile(r"(?<![\d.])\d{10,}(?:\.\d+)?")
_UNIX_DIGITS = 10  # of whole seconds
_DAY = 86400.0  # seconds
_SUBSECOND_DIGITS = (3, 6, 9)  # of milliseconds, microseconds and nanoseconds
_SHORTEST_GAP = 0.0005  # seconds between a camera's images
_CLEARLY_STEADIER = 3.0


class Stamps(NamedTuple):
    """One for each name."""

    values: Array
    are_seconds: bool  # or else in a unit that the names do not show
    rests: list[str]  # what follows the timestamp in each name


def stamps_in(names: Sequence[str]) -> Stamps | None:
    """None unless every name has a timestamp, and no two have the same.

    It may be a clock time, which is taken as UTC; Unix time in any unit, or as seconds and
    nanoseconds; or a last number with decimals.
    """
    for read in (_clock_times, _split_seconds, _long_numbers, _last_decimals):
        stamps = read(names) if names else None
        if stamps and len(np.unique(stamps.values)) == len(names):
            return stamps
    return None


def _found_in_all(pattern: re.Pattern[str], names: Sequence[str]) -> list[re.Match[str]]:
    """The last occurrence in each name; nothing if one name has none."""
    found = []
    for name in names:
        occurrences = list(pattern.finditer(name))
        if not occurrences:
            return []
        found.append(occurrences[-1])
    return found


def _clock_times(names: Sequence[str]) -> Stamps | None:
    for pattern in _CLOCKS:
        found = _found_in_all(pattern, names)
        if not found:
            continue
        clocks = np.array([each.group("hour", "minute", "second") for each in found], int)
        midnights = _midnights([each["date"] for each in found])
        if midnights is None or (clocks > (23, 59, 60)).any():
            continue
        seconds = clocks @ (3600.0, 60.0, 1.0)
        if not found[0]["date"] and np.diff(np.sort(seconds)).max(initial=0) > _DAY / 2:
            seconds[seconds < _DAY / 2] += _DAY  # the recording ran past midnight
        return _with_fractions(midnights + seconds, found)
    return None


def _midnights(dates: list[str]) -> Array | None:
    """Unix times. Of the orders of day, month and year, the one that keeps the dates closest."""
    if not dates[0]:
        return np.zeros(len(dates))
    readings = []
    for order in _DATE_ORDERS:
        with suppress(ValueError):
            days = {
                date: datetime.strptime(re.sub(r"\D", "-", date), order).replace(
                    tzinfo=timezone.utc
                )
                for date in set(dates)
            }
            readings.append(np.array([days[date].timestamp() for date in dates]))
    return min(readings, key=np.ptp, default=None)


def _split_seconds(names: Sequence[str]) -> Stamps | None:
    for pattern in _SPLIT_SECONDS:
        if found := _found_in_all(pattern, names):
            return _with_fractions(np.array([each["whole"] for each in found], float), found)
    return None


def _long_numbers(names: Sequence[str]) -> Stamps | None:
    found = _found_in_all(_LONG_NUMBER, names)
    if not found:
        return None
    texts = [each[0] for each in found]
    values = np.array(texts, float)
    if values.min() < SMALLEST_TIMESTAMP:  # a frame number with many zeros before it
        return None
    wholes = np.array([text[:_UNIX_DIGITS] for text in texts], float)
    tails = [text[_UNIX_DIGITS:] for text in texts]
    widths = {len(tail) for tail in tails}
    is_joined = max(widths) == _SUBSECOND_DIGITS[-1] and all(map(str.isdecimal, tails))
    if is_joined and len(widths) > 1 and np.ptp(wholes) < _DAY:  # seconds, then unpadded ns
        return Stamps(wholes + _as_counts(tails), True, _rests(found))
    seconds = seconds_in_names(np.sort(values))
    if seconds is None:
        return Stamps(values, False, _rests(found))
    return Stamps(seconds[np.argsort(np.argsort(values))], True, _rests(found))


def _last_decimals(names: Sequence[str]) -> Stamps | None:
    found = _found_in_all(NUMBER, names)
    parts = [each[0].partition(".") for each in found]
    if not any(fraction.strip("0") for *_, fraction in parts):
        return None
    wholes = np.array([whole for whole, *_ in parts], float)
    seconds = _decimal_or_counted(wholes, [fraction or "0" for *_, fraction in parts], names)
    # Where other numbers change too, this one may be a mere part of the time, or none.
    before = [list(map(float, NUMBER.findall(each.string[: each.start()]))) for each in found]
    by_time = np.argsort(seconds).tolist()
    by_all = sorted(by_time, key=before.__getitem__)
    if by_all != by_time:
        place = int(np.argmax(np.not_equal(by_all, by_time)))
        notice(
            f"If the last number of a name is its time, {names[by_time[place]]} comes before "
            f"{names[by_all[place]]}; by all their numbers, it comes after. Going by whole names, "
            "with no times."
        )
        return None
    return Stamps(seconds, True, _rests(found))


def _rests(found: list[re.Match[str]]) -> list[str]:
    return [each.string[each.end() :] for each in found]


def _with_fractions(wholes: Array, found: list[re.Match[str]]) -> Stamps:
    """Whole seconds, and the digits after them unless those count frames or name a camera."""
    fractions = [each["fraction"] or "0" for each in found]
    if all(each["mark"] in (".", ",", None) for each in found):
        names = [each.string for each in found]
        return Stamps(_decimal_or_counted(wholes, fractions, names), True, _rests(found))
    if _are_numbering(wholes, fractions):
        rests = [(each["fraction"] or "") + each.string[each.end() :] for each in found]
        return Stamps(wholes, True, rests)
    has_padding = any(len(fraction) > 1 and fraction[0] == "0" for fraction in fractions)
    parts = _as_decimals(fractions) if has_padding else _as_counts(fractions)
    return Stamps(wholes + parts, True, _rests(found))


def _are_numbering(wholes: Array, fractions: list[str]) -> bool:
    counts = np.array(fractions, int)
    steps = np.diff(counts[np.lexsort((counts, wholes))])
    digits = max(map(len, fractions))
    if digits < _SUBSECOND_DIGITS[0]:
        return digits == 1 or not len(steps) or np.median(steps) <= 1
    if not len(steps) or (steps <= 0).any():
        return bool(len(steps)) and np.median(steps) == 1
    is_one_second = not np.ptp(wholes)
    if is_one_second and digits not in _SUBSECOND_DIGITS and fractions[0].startswith("0"):
        return True
    return bool(np.median(steps) <= max(1, _SHORTEST_GAP * 10**digits))


def _as_decimals(fractions: list[str]) -> Array:
    return np.array([f"0.{fraction}" for fraction in fractions], float)


def _as_counts(fractions: list[str]) -> Array:
    """Milliseconds, microseconds or nanoseconds, without their leading zeros."""
    longest = max(map(len, fractions))
    digits = next(digits for digits in _SUBSECOND_DIGITS if digits >= longest)
    return np.array(fractions, float) / 10 ** (digits if longest > 2 else longest)


def _decimal_or_counted(wholes: Array, fractions: list[str], names: Sequence[str]) -> Array:
    """Seconds. `5.96` is a decimal with its last zeros dropped, or 96 ms with its first."""
    decimal = wholes + _as_decimals(fractions)
    widths = [len(fraction) for fraction in fractions]
    is_of_a_unit = _SUBSECOND_DIGITS[0] <= max(widths) <= _SUBSECOND_DIGITS[-1]
    if min(widths) == max(widths) or not is_of_a_unit:
        return decimal
    long_ones = [fraction for fraction in fractions if len(fraction) > 1]
    if any(fraction[0] == "0" for fraction in long_ones):
        return decimal
    counted = wholes + _as_counts(fractions)
    if any(fraction[-1] == "0" for fraction in long_ones):
        return counted
    if max(widths) not in _SUBSECOND_DIGITS or np.array_equal(decimal, counted):
        return decimal
    if _CLEARLY_STEADIER * _unsteadiness(counted) < _unsteadiness(decimal):
        return counted
    if _CLEARLY_STEADIER * _unsteadiness(decimal) < _unsteadiness(counted):
        return decimal
    example = int(np.argmax(decimal - counted))
    readings = (
        f"{names[example]} may be {decimal[example] % 1:.6f} s after the whole second, or "
        f"{counted[example] % 1:.6f} s if leading zeros were dropped"
    )
    if not np.array_equal(np.argsort(decimal), np.argsort(counted)):
        raise InputError(f"{readings}; give every name the same number of decimals")
    notice(f"{readings}; taking the first.")
    return decimal


def _unsteadiness(seconds: Array) -> float:
    """How much the intervals differ, as a share of their mean."""
    gaps = np.diff(np.sort(seconds))
    return float(gaps.std() / gaps.mean()) if gaps.any() else np.inf
