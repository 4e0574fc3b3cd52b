"""From a table with an event on each row to sequences."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.columns import choose_columns
from pyg_seqrec.logs.grouping import cut_at_gaps, group_rows
from pyg_seqrec.logs.ids import MISSING, Codes, encode_ids, id_sql
from pyg_seqrec.logs.log import Log, Mask, factorize, logger
from pyg_seqrec.logs.tables import Table
from pyg_seqrec.logs.times import NO_TIME, parse_numbers, parse_times, time_sql
from pyg_seqrec.sequences import Sequences, offsets_of
from pyg_seqrec.vocabulary import Vocabulary

Encoded = tuple[Codes, pa.Array]

_NO_USER = pa.array(["NA", "N/A", "NaN", "nan", "null", "NULL", "None", "0", "-1", "anonymous"])


def read_events(
    tables: list[Table], options: ReadOptions, database: duckdb.DuckDBPyConnection
) -> Log:
    """One log from the rows of all the tables."""
    cells, columns = _fetch(tables, options)
    # Each column's text is dropped as soon as it is encoded, which bounds the peak.
    order_by, lacking = {}, {}
    if "time" in cells:
        order_by["time"] = parse_times(cells.pop("time"), options.date_order, database)
        lacking["time"] = order_by["time"] == NO_TIME
    if "order" in cells:
        order_by["order"] = parse_numbers(cells.pop("order"), "order")  # type: ignore[assignment]
        lacking["order"] = np.isnan(order_by["order"])
    with ThreadPoolExecutor() as pool:
        jobs = {role: pool.submit(encode_ids, cells.pop(role), role) for role in list(cells)}
    ids = {role: jobs.pop(role).result() for role in list(jobs)}
    pa.default_memory_pool().release_unused()

    owner = "session" if "session" in ids else "user"
    (items, item_ids), (owners, names) = ids["item"], _owners(ids)
    keep = _complete_rows({"item": items == MISSING, owner: owners == MISSING} | lacking)
    if options.event_types:
        keep &= _of_types(ids["event"], options.event_types)
    if not keep.any():
        raise InputError("no row of the data is a complete event of a wanted type")
    if not keep.all():
        items, owners = items[keep], owners[keep]
        order_by = {role: values[keep] for role, values in order_by.items()}
        items, item_ids = _renumbered(items, item_ids)
        owners, names = _renumbered(owners, names)

    offsets = offsets_of(np.bincount(owners))
    rows = group_rows(owners, offsets, list(order_by.values()))
    log = Log(
        Sequences(items[rows].astype(np.int64), offsets),
        Vocabulary(item_ids),
        names,
        "sessions" if owner == "session" else "users",
        order_by["time"][rows] if "time" in order_by else None,
        columns,
    )
    return cut_at_gaps(log, options.session_gap) if options.session_gap else log


def _fetch(
    tables: list[Table], options: ReadOptions
) -> tuple[dict[str, pa.ChunkedArray], dict[str, str]]:
    """The cells and the name of the column for each role."""
    parts, columns = [], {}
    for table in map(Table.flattened, tables):
        sample, types = table.sample(), table.relation.types
        if not sample[0]:
            continue
        roles = choose_columns(table.names, sample, table.has_header, options)
        if parts and roles.keys() != columns.keys():
            raise InputError(
                f"the files differ in their columns: one has {', '.join(columns)} "
                f"and another {', '.join(roles)}"
            )
        columns = {role: table.names[column] for role, column in roles.items()}
        sql = {role: id_sql(i, types[i], columns[role]) for role, i in roles.items()}
        if "time" in roles:
            sql["time"] = time_sql(roles["time"], types[roles["time"]])
        if "date" in roles:
            sql["time"] = f"{sql.pop('date')} || ' ' || {sql['time']}"
        parts.append(table.fetch(sql))
    if not parts:
        raise InputError("the data is empty: it has no rows")
    logger.info("columns: " + ", ".join(f"{role} = {name!r}" for role, name in columns.items()))
    if not {"time", "order"} & columns.keys():
        logger.info("no time column: events keep the order of the rows")
    return {
        role: _joined([part[role] for part in parts]) for role in parts[0].column_names
    }, columns


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def _owners(ids: dict[str, Encoded]) -> Encoded:
    """Each row's sequence: its session, or `user/session` where users share session numbers."""
    if "session" not in ids or "user" not in ids:
        return ids.get("session") or ids["user"]
    (sessions, session_ids), (users, user_ids) = ids["session"], ids["user"]
    user_texts = user_ids.cast(pa.string())
    is_someone = np.append(~pc.is_in(user_texts, _NO_USER).to_numpy(zero_copy_only=False), False)
    known = is_someone[users] & (sessions != MISSING)
    one_user = np.empty(len(session_ids), users.dtype)
    one_user[sessions[known]] = users[known]
    if np.count_nonzero(one_user[sessions[known]] != users[known]) <= 0.1 * known.sum():
        return ids["session"]
    logger.info("several users share each session id, so a session is a user and a session id")
    user, session = (
        texts.cast(pa.string()).take(pa.array(codes, mask=codes == MISSING))
        for codes, texts in (ids["user"], ids["session"])
    )
    return factorize(pc.binary_join_element_wise(user.fill_null(""), session, "/"))


def _complete_rows(lacking: dict[str, Mask]) -> Mask:
    keep = np.ones_like(lacking["item"])
    for role, lacks in lacking.items():
        if lacks.all():
            raise InputError(f"the {role} column is empty: choose another --{role}-column")
        if len(rows := np.flatnonzero(lacks & keep)):
            logger.warning(
                f"skipped {len(rows):,} of {len(keep):,} rows with no {role} "
                f"(the first is data row {rows[0] + 1:,})"
            )
            keep[rows] = False
    return keep


def _of_types(events: Encoded, wanted: tuple[str, ...]) -> Mask:
    """Types match in any letter case."""
    codes, types = events
    found = [str(name).casefold() for name in types.to_pylist()]
    wanted = tuple(name.strip().casefold() for name in wanted)
    if absent := [name for name in wanted if name not in found]:
        raise InputError(
            f"no event has the type {absent[0]!r}; the types include {sorted(set(found))[:20]}"
        )
    keep = np.array([name in wanted for name in found] + [False])[codes]
    logger.info(f"kept the {keep.sum():,} of {len(keep):,} rows of type {', '.join(wanted)}")
    return keep


def _renumbered(codes: Codes, ids: pa.Array) -> Encoded:
    """Without the ids that only skipped rows had."""
    codes, used = factorize(pa.array(codes))
    return codes, ids.take(used)
