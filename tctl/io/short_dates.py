"""Times as spreadsheets write them, such as 3/9/2026 14:05, in which the day or the month may come first.

Only their order matters. So each is packed into one number as it is written, and the whole log then shows
which field is the day, or that the order is the same either way.
"""

import re
from typing import Any

import numpy as np
from pyarrow import compute

from tctl._util.types import Offsets
from tctl.io.columns import BadRowError

SHORT_DATES = "times whose year follows the day and the month"
_DATE = r"(?P<one>[0-9]{1,2})[-/.](?P<two>[0-9]{1,2})[-/.](?P<year>[0-9]{4})"
_TIME = r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]{1,6})?))?"
STARTS_SHORT = re.compile(rf"\s*{_DATE}")
_DAY = 86_400_000_000  # microseconds
_FIELD = 32


def packed(texts: Any) -> Offsets:
    """Numbers that are in order of time if the month comes first."""
    parts = compute.extract_regex(
        compute.ascii_upper(texts), rf"^{_DATE}(?:,?\s+{_TIME}\s*(?P<half>[AP]M)?)?$"
    )

    def field(name: str) -> Any:
        return compute.struct_field(parts, name).fill_null("")

    def number(name: str) -> Any:
        return np.asarray(compute.utf8_lpad(field(name), 1, "0").cast("float64"))

    one, two, year, hour, minute = (
        number(name).astype(np.int64) for name in ("one", "two", "year", "hour", "minute")
    )
    is_am, is_pm = (np.asarray(compute.equal(field("half"), half)) for half in ("AM", "PM"))
    lesser, has_half = np.minimum(one, two), is_am | is_pm
    wrong = (lesser < 1) | (lesser > 12) | (np.maximum(one, two) > 31) | (hour > np.where(has_half, 12, 23))
    if wrong.any():
        row = int(wrong.argmax())
        raise BadRowError(
            row,
            f"the value {texts[row].as_py()[:60]!r} is no time like 31/12/2026 14:05 or 12/31/2026 2:05 PM. "
            "Write them all so, or as ISO times such as 2026-03-01T09:00:07Z.",
        )
    minutes = np.where(has_half, hour % 12 + 12 * is_pm, hour) * 60 + minute
    time = minutes * 60_000_000 + np.rint(number("second") * 1e6).astype(np.int64)
    return np.asarray(((year * _FIELD + one) * _FIELD + two) * _DAY + time)


def in_order_of_time(times: Offsets, starts: Offsets) -> Offsets:
    """From the `packed` times of a whole log, dialogue by dialogue. Raises `BadRowError` if in doubt."""
    date = times // _DAY
    one, two = date // _FIELD % _FIELD, date % _FIELD
    swapped: Offsets = times + (two - one) * (_FIELD - 1) * _DAY
    is_day_first, is_month_first = one > 12, two > 12

    def written(row: Any) -> str:
        return f"{one[row]}/{two[row]}/{date[row] // _FIELD**2}"

    if is_day_first.any() and is_month_first.any():
        row, other = int(is_day_first.argmax()), int(is_month_first.argmax())
        raise BadRowError(row, f"{written(row)} has the day first, but {written(other)} has the month first.")
    if is_day_first.any():
        return swapped
    if not is_month_first.any():
        dialogue = np.arange(len(starts) - 1).repeat(np.diff(starts))
        order = np.lexsort((times, dialogue))
        if (falls := (np.diff(swapped[order]) < 0) & (np.diff(dialogue) == 0)).any():
            row, other = order[falls.argmax() :][:2]
            raise BadRowError(
                row,
                f"whether {written(row)} comes before {written(other)} depends on whether the day or the "
                "month is first, and no date in the log shows which.",
            )
    return times
