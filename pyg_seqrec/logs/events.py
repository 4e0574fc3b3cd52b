"""From a table with an event on each row to sequences."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_seqrec.config.data import ReadOptions
from pyg_seqrec.errors import InputError
from pyg_seqrec.logs.columns import Roles, choose_columns
from pyg_seqrec.logs.grouping import cut_at_gaps, group_events
from pyg_seqrec.logs.ids import MISSING, Cells, Codes, encode_ids, id_sql
from pyg_seqrec.logs.log import Kind, Log, Mask, factorize, logger
from pyg_seqrec.logs.tables import Table
from pyg_seqrec.logs.times import NO_TIME, parse_numbers, parse_times, time_sql
from pyg_seqrec.vocabulary import Vocabulary

Encoded = tuple[Codes, pa.Array]

_NO_USER = pa.array(["NA", "N/A", "NaN", "nan", "null", "NULL", "None", "-1", "anonymous"])


def read_events(
    tables: list[Table], options: ReadOptions, database: duckdb.DuckDBPyConnection
) -> Log:
    """One log from the rows of all the tables."""
    cells, columns = _fetch(tables, options)
    with ThreadPoolExecutor() as pool:
        roles = [role for role in cells if role not in ("time", "order")]
        jobs = {role: pool.submit(encode_ids, cells[role], role) for role in roles}
        times = steps = None
        if "time" in cells:
            times = parse_times(cells["time"].release(), options.date_order, database)
        if "order" in cells:
            steps = parse_numbers(cells["order"].release(), "order")
    ids = {role: jobs.pop(role).result() for role in roles}
    pa.default_memory_pool().release_unused()

    owner = "session" if "session" in ids else "user"
    (items, item_ids), (owners, names) = ids["item"], _owners(ids)
    if all(_has(ids[role][1], columns[role]) for role in ("item", owner)):
        raise InputError(
            "the header occurs again among the rows: remove it, or give the files that were "
            "joined as a pattern such as '*.csv'"
        )
    keep = _complete_rows(
        {"item": items == MISSING, owner: owners == MISSING}
        | ({} if times is None else {"time": times == NO_TIME})
        | ({} if steps is None else {"order": np.isnan(steps)})
    )
    if options.event_types:
        keep &= _of_types(ids["event"], options.event_types)
    if not keep.any():
        raise InputError("no row of the data is a complete event of a wanted type")
    if not keep.all():
        items, item_ids = _renumbered(items[keep], item_ids)
        owners, names = _renumbered(owners[keep], names)
        times = None if times is None else times[keep]
        steps = None if steps is None else steps[keep]

    sequences, times = group_events(owners, items, times, steps)
    kind: Kind = "sessions" if owner == "session" else "users"
    log = Log(sequences, Vocabulary(item_ids), names, kind, times, columns)
    return cut_at_gaps(log, options.session_gap) if options.session_gap else log


def _fetch(tables: list[Table], options: ReadOptions) -> tuple[dict[str, Cells], dict[str, str]]:
    """The cells and the name of the column for each role."""
    cells: dict[str, Cells] = {}
    columns: dict[str, str] = {}
    for table in map(Table.flattened, tables):
        sample = table.sample()
        if not sample[0]:
            continue
        roles = choose_columns(table.names, sample, table.has_header, options)
        if columns and roles.keys() != columns.keys():
            raise InputError(
                f"the files differ in their columns: one has {', '.join(columns)} "
                f"and another {', '.join(roles)}"
            )
        columns = {role: table.names[column] for role, column in roles.items()}
        for batch in _batches(table, roles):
            for role, part in batch.items():
                cells.setdefault(role, Cells()).extend(part)
    if not cells:
        raise InputError("the data is empty: it has no rows")
    logger.info("columns: " + ", ".join(f"{role} = {name!r}" for role, name in columns.items()))
    if not {"time", "order"} & columns.keys():
        logger.info("no time column: events keep the order of the rows")
    return cells, columns


def _batches(table: Table, roles: Roles) -> Iterable[dict[str, Cells]]:
    if table.file and "date" not in roles and (blocks := table.file.read_unquoted(roles)):
        return blocks
    types = table.relation.types
    sql = {role: id_sql(i, types[i], table.names[i]) for role, i in roles.items()}
    if "time" in roles:
        sql["time"] = time_sql(roles["time"], types[roles["time"]])
    if "date" in roles:
        sql["time"] = f"{sql.pop('date')} || ' ' || {sql['time']}"
    return ({role: Cells([batch[role]]) for role in sql} for batch in table.stream(sql))


def _owners(ids: dict[str, Encoded]) -> Encoded:
    """Each row's sequence: its session, or `user/session` where users share session numbers."""
    if "session" not in ids or "user" not in ids:
        return ids.get("session") or ids["user"]
    (sessions, _), (users, user_ids) = ids["session"], ids["user"]
    user_texts = user_ids.cast(pa.string())
    is_someone = np.append(~pc.is_in(user_texts, _NO_USER).to_numpy(zero_copy_only=False), False)
    known = is_someone[users] & (sessions != MISSING)
    is_zero = known & (users == pc.index(user_texts, "0").as_py())
    shared = _in_shared_session(sessions, users, known & ~is_zero)
    # User 0 stands for guests where it shares sessions with several users who keep apart.
    met = users[known & ~is_zero & np.isin(sessions, sessions[is_zero])]
    if is_zero.any() and (shared.mean() > 0.1 or len(np.unique(met)) < 2):
        shared = _in_shared_session(sessions, users, known)
    if not shared.any():
        return ids["session"]
    logger.warning(
        "users share session ids, so each user's part is a sequence of its own "
        "(--user-column none joins them)"
    )
    user, session = (
        texts.cast(pa.string()).take(pa.array(codes, mask=codes == MISSING))
        for codes, texts in (ids["user"], ids["session"])
    )
    both = pc.binary_join_element_wise(user.fill_null(""), session, "/")
    return factorize(both if shared.mean() > 0.1 else pc.if_else(shared, both, session))


def _in_shared_session(sessions: Codes, users: Codes, known: Mask) -> Mask:
    """The rows whose session has two users among the `known` rows."""
    one_user = np.empty(sessions.max() + 2, users.dtype)
    one_user[sessions[known]] = users[known]
    return np.isin(sessions, sessions[known & (one_user[sessions] != users)])


def _has(ids: pa.Array, text: str) -> bool:
    return pa.types.is_string(ids.type) and pc.index(ids, text).as_py() >= 0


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
