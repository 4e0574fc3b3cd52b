"""Which columns say when an event happened, where one usual name does not settle it."""

import re
from collections.abc import Sequence

from pyg_seqrec.errors import InputError

Sample = Sequence[Sequence[str | None]]
"""The first cells of each column, as text."""

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
TIME = re.compile(
    r"([6-9]\d{8}|[12]\d{9})(\d{3}){0,3}([.,]\d+)?$|\d{1,4}[-/.]\d\d?[-/.]\d{2}|\d\d? \w{3,9} \d{4}"
    rf"|(\w+,? )?(\d+[-/. ]+{_MONTH}|{_MONTH}[-/. ]+\d\d?(st|nd|rd|th)?)[-/., ]+\d\d",
    re.IGNORECASE,
)
CLOCK = re.compile(r"\d\d?:\d\d")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(T?\d{4,6}Z?)?$")
_HAS_CLOCK = re.compile(r".*\d:\d\d|\d{9}|\d{8}T|\d{5}[.,]\d*[1-9]")

# These match plain names. A date such as `release_date` is the item's, not the event's.
_EVENT_TIME = re.compile(
    r"column\d+$|(event|click|view|watch|play|listen|purchase|order|rat|review|visit|interaction"
    r"|action|transaction|log|request|server|client|local|utc|unix)?(e?d|ing)?"
    r"(date|time|stamp|day|at|ts|on)+(utc|ms|s)?$"
)
_DATE_NAME = re.compile(r"(event|invoice|order)?date$|.*(timestamp|datetime|edat)$")
_CLOCK_NAME = re.compile(r"(event|local)?(hour|clock|time|tod)(ofday)?$")
_DURATION_NAME = re.compile(r".*(duration|length|dwell|runtime|elapsed|spent)")


def mostly(pattern: re.Pattern[str], cells: Sequence[str | None], share: float = 0.8) -> bool:
    filled = [cell.strip() for cell in cells if cell]
    return sum(bool(pattern.match(cell)) for cell in filled) > share * len(filled)


def settle_times(
    roles: dict[str, int], names: Sequence[str], plain: Sequence[str], sample: Sample, given: bool
) -> None:
    """Adds to `roles` the times that no usual name told, and the `date` beside a time of day."""
    free = [i for i, cells in enumerate(sample) if i not in roles.values() and any(cells)]
    dated = [i for i in free if _is_moment(sample[i]) or _DATE_NAME.match(plain[i])]
    of_events = [i for i in dated if _EVENT_TIME.match(plain[i])]

    def listed(columns: list[int]) -> str:
        return " or ".join(repr(names[column]) for column in columns)

    if "time" not in roles:
        if given or not dated or "item" not in roles:
            return
        if len(of_events) != 1:
            raise InputError(
                f"{listed(dated)} may hold the events' times: give --time-column NAME, "
                "or --time-column none to keep the order of the rows"
            )
        roles["time"] = of_events[0]
        dated.remove(roles["time"])
    time = roles["time"]
    if mostly(CLOCK, sample[time]):
        if len(days := of_events or dated) == 1:
            roles["date"] = days[0]
    elif given:
        return
    elif dated and not _is_moment(sample[time]) and not _DATE_NAME.match(plain[time]):
        raise InputError(
            f"{names[time]!r} holds no dates, so the events' times may be in {listed(dated)}: "
            f"choose with --time-column, and add --order-column {names[time]!r} if that is the "
            "time of day"
        )
    elif "order" not in roles and not mostly(_HAS_CLOCK, sample[time], 0):
        clocks = [
            i for i in free if mostly(CLOCK, sample[i]) and not _DURATION_NAME.match(plain[i])
        ]
        named = [i for i in free if i != time and _CLOCK_NAME.match(plain[i])]
        finer = [i for i in of_events if i != time and mostly(_HAS_CLOCK, sample[i])]
        if len(named) == 1 and named[0] in clocks:
            roles.update(date=time, time=named[0])
        elif others := named or clocks or finer:
            raise InputError(
                f"{listed(others)} may hold the time of day: name it with --time-column (or with "
                f"--order-column if it is a number), or give --time-column {names[time]!r}"
            )


def _is_moment(cells: Sequence[str | None]) -> bool:
    return mostly(TIME, cells) or mostly(_COMPACT, cells)
