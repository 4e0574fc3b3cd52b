"""Which column plays which role."""

import re
from collections.abc import Sequence

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.moments import CLOCK, TIME, Sample, mostly, settle_times

Roles = dict[str, int]

_ITEMS = "item product sku article movie track song video content book game news artist venue poi"
# For each role, groups of names from the most telling down. Two names of one group are a tie.
_USUAL = {
    "item": (
        "itemid item iid aid",
        " ".join(f"{thing}id" for thing in _ITEMS.split()),
        "sku asin isbn stockcode productcode itemcode itemno parentasin businessid",
        "product article movie track song video itemids items itemidlist itemname productname",
        "page url",
    ),
    "session": (
        "sessionid session sessionkey usersession sessid",
        "sid visitid visit",
        "basketid invoiceno",
    ),
    "user": (
        "userid user uid",
        "visitorid visitor customerid customer clientid reviewerid memberid accountid username",
    ),
    "time": (
        "timestamp ts eventtime eventtimestamp datetime unixreviewtime timestamps",
        "time unixtime epoch timestampms tsms timems createdat occurredat clicktime eventts",
        "date eventdate invoicedate orderdate tdat",
    ),
    "order": ("timeframe step",),
    "event": (
        "eventtype event eventname",
        "behavior behaviour behaviortype actiontype action",
        "type",
    ),
}
ROLES = tuple(_USUAL)
TITLES = ("title", "name", "movietitle", "itemtitle", "producttitle", "itemname", "productname")
_KNOWN = {name for groups in _USUAL.values() for group in groups for name in group.split()}

_ID_LIST = re.compile(r"\d+([ |]\d+)+$|\[.*,.*\]$")
# Published logs without a header, by the kind of each column: time, word, rating or other.
_HEADERLESS = {
    "..": ("user", "item"),
    "..t": ("user", "item", "time"),
    "..rt": ("user", "item", None, "time"),  # MovieLens, Amazon
    "[^t]t..?": ("session", "time", "item"),  # Yoochoose
    "...wt": ("user", "item", None, "event", "time"),  # Taobao
}


def plain_name(name: str) -> str:
    """Without case, spacing, or a RecBole type such as `:token`."""
    return re.sub(r":(token|float)(_seq)?\s*$|[\W_]", "", name.casefold())


def names_a_column(cell: str, options: ReadOptions) -> bool:
    given = {plain_name(str(getattr(options, f"{role}_column") or "")) for role in ROLES}
    given = {name for name in given if not name.isdigit() and name != "none"}  # not names
    name = plain_name(cell)
    return bool(name) and (name in _KNOWN or name in given or name in ("id", *TITLES))


def role_of(name: str) -> str | None:
    plain = plain_name(name)
    return next((role for role in ROLES if plain in " ".join(_USUAL[role]).split()), None)


def is_time(cells: Sequence[str | None]) -> bool:
    return mostly(TIME, cells)


def _by_usual_name(role: str, names: Sequence[str], free: Sequence[int]) -> int | None:
    for group in _USUAL[role]:
        found = [column for column in free if plain_name(names[column]) in group.split()]
        if len(found) > 1:
            tied = " or ".join(repr(names[column]) for column in found)
            raise InputError(f"the {role} column could be {tied}: choose with --{role}-column")
        if found:
            return found[0]
    return None


def given_column(role: str, given: str | int, names: Sequence[str]) -> int | None:
    """The column that an option names, or None for `none`."""
    plain_names = list(map(plain_name, names))
    if given in names:
        return names.index(given)
    if re.fullmatch(r"[0-9]{1,9}", str(given)) and 1 <= int(given) <= len(names):
        return int(given) - 1
    if isinstance(given, str) and plain_name(given) in filter(None, plain_names):
        return plain_names.index(plain_name(given))
    if str(given).casefold() == "none":
        return None
    raise InputError(
        f"--{role}-column {given!r} is neither a position from 1 to {len(names)} "
        f"nor one of the columns: {_shortened(', '.join(names), 400)}"
    )


def choose_columns(
    names: Sequence[str], sample: Sample, has_header: bool, options: ReadOptions
) -> Roles:
    """The options first; then usual names or, without a header, a published layout."""
    given = {role: getattr(options, f"{role}_column") for role in ROLES}
    chosen = {
        role: given_column(role, value, names) for role, value in given.items() if value is not None
    }
    if "user" in chosen and chosen["user"] is not None:
        chosen.setdefault("session", None)  # asking for users means sequences of users
    guessed = {} if has_header else _by_layout(sample)
    for role in ROLES:
        if role not in chosen and (role != "event" or options.event_types):
            free = [column for column in range(len(names)) if column not in chosen.values()]
            column = _by_usual_name(role, names, free) if has_header else guessed.get(role)
            chosen[role] = column if column in free else None
    roles = {role: column for role, column in chosen.items() if column is not None}
    if len(set(roles.values())) < len(roles):
        raise InputError("one column is given two roles: check the --*-column options")
    settle_times(roles, names, list(map(plain_name, names)), sample, given["time"] is not None)
    _require(roles, names, sample, options)
    if given["item"] is None and mostly(_ID_LIST, sample[roles["item"]], 0.5):
        raise InputError(
            f"column {names[roles['item']]!r} seems to hold several items in a cell: for a user "
            "and then items on each line give --file-layout lines, or confirm it with --item-column"
        )
    return roles


def _require(roles: Roles, names: Sequence[str], sample: Sample, options: ReadOptions) -> None:
    needs = {
        "--item-column": "item" in roles,
        "--session-column or --user-column": "session" in roles or "user" in roles,
        "--time-column (for --session-gap)": "time" in roles or not options.session_gap,
        "--event-column (for --event-types)": "event" in roles or not options.event_types,
    }
    if flags := [flag for flag, is_met in needs.items() if not is_met]:
        rows = [names, *list(zip(*sample, strict=True))[:3]]
        shown = (_shortened(" | ".join(cell or "" for cell in row), 200) for row in rows)
        raise InputError(
            f"cannot tell which columns to use: give {' and '.join(flags)}, by name or by position "
            "from 1 (or --file-layout lines for 'user item item …' lines). The first rows:\n  "
            + "\n  ".join(shown)
        )


def _by_layout(sample: Sample) -> Roles:
    kinds = "".join(map(_kind, (cells for cells in sample))).rstrip(" ")
    if any(mostly(CLOCK, cells) for cells in sample):
        return {}  # no published layout has a time of day
    if kinds[1:3] == "tr" and kinds[3:] != "t" and mostly(re.compile(r"\d{9,13}$"), sample[1]):
        return {}  # as likely an ISBN and a rating as a time and an item
    for pattern, roles in _HEADERLESS.items():
        if re.fullmatch(pattern, kinds) and ("time" in roles) == ("t" in kinds):
            return {role: column for column, role in enumerate(roles) if role}
    return {}


def _kind(cells: Sequence[str | None]) -> str:
    if not any(cells):
        return " "
    kinds = {"t": TIME, "w": re.compile(r"\D+$"), "r": re.compile(r"(\d|10)([.,]\d)?$")}
    return next((kind for kind, pattern in kinds.items() if mostly(pattern, cells)), "o")


def _shortened(text: str, limit: int) -> str:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text[:limit])
    return printable + "…" * (len(text) > limit)
