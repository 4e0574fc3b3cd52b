"""The commands that use a trained model: `recommend`, `explain`, `index` and `serve`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from pyg_seqrec.cli import flags, output
from pyg_seqrec.errors import InputError

log = logging.getLogger("pyg_seqrec")

History = Annotated[str, Parameter(help="Item ids, oldest first.")]
IdList = Annotated[list[str] | None, Parameter(consume_multiple=True)]


def _report_unknown(unknown: list[Any], where: str = "") -> None:
    if unknown:
        log.warning(
            output.printable(f"skipped unknown items{where}: {', '.join(map(str, unknown))}")
        )


def recommend(
    folder: flags.Folder,
    /,
    *history: History,
    k: Annotated[int, Parameter(name=["-k", "--k"])] = 10,
    allow: IdList = None,
    block: IdList = None,
    exclude_seen: flags.ExcludeSeen = None,
    source: Annotated[str | None, Parameter(name="--input")] = None,
    target: Annotated[Path | None, Parameter(name="--output")] = None,
    overwrite: bool = False,
    device: flags.Device = "cpu",
    reading: flags.Reading = None,
    as_json: flags.Json = False,
) -> None:
    """Recommend the next items for one history, or for every sequence of a file.

    Args:
        k: How many items.
        allow: Rank only these items.
        block: Never recommend these items.
        source: A file of histories, in any format that train reads.
        target: The .csv or .parquet file to write for --input.
        overwrite: Replace --output if it exists.
    """
    if bool(history) == (source is not None) or (source is None) != (target is None):
        raise InputError("give either item ids, or both --input and --output")
    if target is not None and target.exists() and not overwrite:
        raise InputError(f"{target} exists: choose another --output, or pass --overwrite")
    from pyg_seqrec.recommender import Recommender
    from pyg_seqrec.recommender.streaming import recommend_file

    recommender = Recommender.load(folder, device)
    filters: dict[str, Any] = {"allow": allow, "block": block, "exclude_seen": exclude_seen}
    for flag, ids in [("--allow", allow or []), ("--block", block or [])]:
        rows_of_ids = zip(ids, recommender.catalogue.vocabulary.encode(ids), strict=True)
        _report_unknown([item for item, row in rows_of_ids if row < 0], f" in {flag}")
    if target is not None:
        counts = recommend_file(recommender, source, target, k, flags.given(reading), **filters)
        return output.print_facts({"output": str(target), **counts}, as_json)

    best = recommender.recommend(history, k, **filters)
    _report_unknown(best.unknown)
    if not best:
        log.warning("the filters leave no item to recommend")
    elif best.is_fallback:
        log.warning("no item of the history is known, so these are the popular items")
    rows: list[dict[str, Any]] = [{"item": str(item), "score": score} for item, score in best]
    if recommender.catalogue.has_titles:
        rows = [row | {"title": recommender.catalogue.title(row["item"])} for row in rows]
    if as_json:
        return output.print_json(rows)
    output.print_table([{"rank": rank, **row} for rank, row in enumerate(rows, 1)])


def explain(
    folder: flags.Folder,
    /,
    *history: History,
    target: str | None = None,
    plot: Path | None = None,
    as_json: flags.Json = False,
) -> None:
    """Show which events of a history led to an item.

    Args:
        target: The item to explain; the best recommendation by default.
        plot: Also draw the graph into this .png, .svg or .pdf file.
    """
    from pyg_seqrec.recommender import Recommender

    if plot is not None:
        flags.extra("plot").check_target(plot)
    explanation = Recommender.load(folder).explain(history, target)
    _report_unknown(explanation.unknown)
    if as_json:
        output.print_json(explanation.to_dict())
    else:
        name = f"{explanation.item}" + (f" ({explanation.title})" if explanation.title else "")
        rows = [event._asdict() for event in explanation.events]
        output.print_table(rows, f"{name} scores {explanation.score:.4f}")
    if plot is not None:
        flags.extra("plot").plot_explanation(explanation, plot)


def index(
    folder: flags.Folder,
    data: flags.Data | None = None,
    /,
    *,
    recall: float = 0.98,
    remove: bool = False,
    reading: flags.Reading = None,
    as_json: flags.Json = False,
) -> None:
    """Add an approximate index to a model with a large catalogue, set up on the histories in data.

    Args:
        recall: The share of the exact top 20 that it must find, on average.
        remove: Take the index out, so that ranking is exact again.
    """
    if remove == (data is not None):
        raise InputError("give either data with typical histories, or --remove")
    from pyg_seqrec.recommender import Recommender

    recommender = Recommender.load(folder)
    if data is None:
        recommender.drop_index()
        facts: dict[str, Any] = {"ranking": "exact"}
    else:
        histories = recommender.read(flags.locate(data), **flags.given(reading))
        facts = recommender.build_index(histories, recall)
    recommender.save(folder)
    output.print_facts(facts, as_json)


def serve(
    folder: flags.Folder,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    device: flags.Device = "cpu",
) -> None:
    """Serve recommendations over HTTP, with a page to try them on.

    Args:
        port: The port to listen on.
        host: The address to listen on. The server has no authentication.
    """
    from pyg_seqrec.recommender import Recommender

    flags.extra("serve").run(Recommender.load(folder, device), host, port)
