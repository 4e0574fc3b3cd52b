"""The commands that take data: `demo`, `inspect`, `train`, `evaluate`, `compare` and `tune`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from cyclopts import Parameter

from pyg_seqrec.cli import flags, output
from pyg_seqrec.config.model import ModelName
from pyg_seqrec.config.options_file import read_options, write_options
from pyg_seqrec.errors import InputError

log = logging.getLogger("pyg_seqrec")


def _read_items(
    path: str | None, column: str | None, encoding: str | None, reading: flags.Reading
) -> Any:
    from pyg_seqrec.logs import read_items

    encoding = encoding or flags.given(reading).get("encoding")
    return None if path is None else read_items(path, column, encoding)


def demo(*, as_json: flags.Json = False) -> None:
    """Train on a small generated data set, compare with the baselines, and recommend."""
    from pyg_seqrec.datasets.generated import generated_sessions
    from pyg_seqrec.recommender import Recommender, comparison

    sessions, tagnn = generated_sessions(), Recommender("tagnn", epochs=5)
    models = [Recommender("popular"), Recommender("knn"), tagnn]
    contenders = comparison.compare(sessions, models, split="last-sessions")
    history = sessions[-1][:3]
    best = [each._asdict() for each in tagnn.recommend(history, k=5)]
    if as_json:
        models_json = [asdict(each) for each in contenders]
        return output.print_json(
            {"data": "generated", "models": models_json, "history": history, "recommended": best}
        )
    output.print_comparison(contenders, f"{len(sessions):,} generated sessions, not real clicks")
    output.print_table(best, f"After {', '.join(history)}, TAGNN recommends")


def inspect(
    data: flags.Data,
    /,
    *,
    reading: flags.Reading = None,
    splitting: flags.Splitting = None,
    as_json: flags.Json = False,
) -> None:
    """Show the sizes, lengths, repeat rate and time span of data, and how train would split it."""
    from pyg_seqrec.logs import read_log, split_log, summarize, whole_log

    events = read_log(flags.locate(data), reading)
    try:
        split = split_log(events, splitting)
    except InputError as error:
        split = whole_log(events)
        log.warning(str(error))
    output.print_facts(summarize(events, split), as_json)


def train(
    data: flags.Data,
    /,
    *,
    out: Path,
    model: ModelName | None = None,
    options_file: Annotated[Path | None, Parameter(name="--options")] = None,
    items: flags.Items = None,
    items_column: flags.ItemsColumn = None,
    items_encoding: flags.ItemsEncoding = None,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    start_from: Annotated[Path | None, Parameter(name="--from")] = None,
    resume: bool = False,
    overwrite: bool = False,
    training: flags.Training = None,
    reading: flags.Reading = None,
    splitting: flags.Splitting = None,
    as_json: flags.Json = False,
) -> None:
    """Train a model, holding out a test part for evaluate.

    Args:
        out: The folder to save the model in.
        model: tagnn by default.
        options_file: A JSON file of options, such as tune writes. Flags override it.
        everything: Hold nothing out, for deployment.
        start_from: Go on from this saved model, adding new items.
        resume: Go on from the checkpoint that an interrupted run left in --out.
        overwrite: Replace the model or checkpoint in --out.
    """
    from pyg_seqrec.recommender import Recommender
    from pyg_seqrec.recommender.run_folder import training_into

    options, earlier = flags.given(training) | ({"model": model} if model else {}), None
    if options_file is not None:
        options = read_options(options_file, options)
    if start_from is not None:
        earlier = Recommender.load(start_from)
        inherited = earlier.options.model_dump(include={"preset", "exclude_seen"})
        options = {"model": earlier.name} | inherited | options
    recommender = Recommender(**options)
    with training_into(out, resume, overwrite) as checkpoint:
        recommender.fit(
            flags.locate(data),
            items=_read_items(items, items_column, items_encoding, reading),
            hold_out=not everything,
            start_from=earlier,
            checkpoint=checkpoint,
            resume=resume,
            **flags.given(reading, splitting),
        ).save(out)
    record = recommender.describe()
    if as_json:
        return output.print_json(record)
    seconds, held_out = record["training"]["seconds"], record["training"]["held_out"]
    print(output.printable(f"Trained in {seconds:.0f} s and saved to {out}; test part: {held_out}"))


def evaluate(
    folder: flags.Folder,
    data: flags.Data,
    /,
    *,
    negatives: str | None = None,
    seed: int = 0,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    exclude_seen: flags.ExcludeSeen = None,
    device: flags.Device = "cpu",
    reading: flags.Reading = None,
    splitting: flags.Splitting = None,
    as_json: flags.Json = False,
) -> None:
    """Score a model on the held-out part of data, over the whole catalogue.

    Args:
        negatives: Use the sampled protocol: a file of 'user item item' lines, or how many to draw.
        seed: For drawn negatives.
        everything: The data is all test: each event but a sequence's first is a label.
    """
    from pyg_seqrec.recommender import Recommender

    result = Recommender.load(folder, device).evaluate(
        flags.locate(data),
        negatives=int(negatives) if negatives and negatives.isdecimal() else negatives,
        seed=seed,
        everything=everything,
        exclude_seen=exclude_seen,
        **flags.given(reading, splitting),
    )
    output.print_facts(result.to_dict(), as_json)


def compare(
    data: flags.Data,
    /,
    *,
    models: Annotated[tuple[ModelName, ...], Parameter(consume_multiple=True)] = get_args(
        ModelName
    ),
    items: flags.Items = None,
    items_column: flags.ItemsColumn = None,
    items_encoding: flags.ItemsEncoding = None,
    plot: Path | None = None,
    training: flags.Training = None,
    reading: flags.Reading = None,
    splitting: flags.Splitting = None,
    as_json: flags.Json = False,
) -> None:
    """Train and score the models and the baselines on one split.

    Args:
        models: Which to compare. The baselines always take part.
        plot: Also draw the figures into this .png, .svg or .pdf file.
    """
    from pyg_seqrec.recommender import comparison

    if plot is not None:
        flags.extra("plot").check_target(plot)
    recommenders = comparison.with_baselines(models, flags.given(training))
    options = flags.given(reading, splitting)
    table = _read_items(items, items_column, items_encoding, reading)
    contenders = comparison.compare(flags.locate(data), recommenders, table, **options)
    if as_json:
        output.print_json([asdict(each) for each in contenders])
    else:
        output.print_comparison(contenders, Path(data).name)
    if plot is not None:
        flags.extra("plot").plot_comparison(contenders, plot)


def tune(
    data: flags.Data,
    /,
    *,
    out: Path = Path("options.json"),
    model: Literal["tagnn", "srgnn", "surge"] = "tagnn",
    minutes: float = 30,
    trials: int | None = None,
    items: flags.Items = None,
    items_column: flags.ItemsColumn = None,
    items_encoding: flags.ItemsEncoding = None,
    training: flags.Training = None,
    reading: flags.Reading = None,
    splitting: flags.Splitting = None,
    as_json: flags.Json = False,
) -> None:
    """Search for better options on validation data. Run it again to go on with the search.

    Args:
        out: The options file to write, for train --options. The study is kept beside it.
        minutes: Stop after this long.
        trials: Stop once the study has this many trials.
    """
    from pyg_seqrec.recommender import Recommender

    study = Path(f"{out}.study")
    if out.exists() and not study.exists():
        raise InputError(f"{out} exists, and no study wrote it: choose another --out")
    result = flags.extra("tune").tune(
        flags.locate(data),
        Recommender(model, **flags.given(training)),
        minutes=minutes,
        trials=trials,
        study=study,
        items=_read_items(items, items_column, items_encoding, reading),
        **flags.given(reading, splitting),
    )
    write_options(out, result.options)
    output.print_facts(asdict(result) | {"file": str(out)}, as_json)
