"""Pictures of a comparison and of an explanation. Needs the extra `plot`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pyg_seqrec.atomic import atomic_write
from pyg_seqrec.errors import InputError

if TYPE_CHECKING:
    from pyg_seqrec.recommender.comparison import Contender
    from pyg_seqrec.recommender.results import ExplainedEvent, Explanation

_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_EVENTS = 250
_COLOURS = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))]
_GREY = "#59636e"
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def check_target(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot take a picture, before the work that makes one."""
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot draw into {path}: end the name with {', '.join(_SUFFIXES)}")
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot draw into {path}: there is no folder {path.parent}")
    if os.path.isdir(path):
        raise InputError(f"cannot draw into {path}: it is a folder")


def plot_comparison(contenders: Sequence["Contender"], path: str | os.PathLike[str]) -> Figure:
    """Draw each metric with its interval, the coverage and the training time of each model."""
    if not contenders:
        raise InputError("there are no models to draw")
    metrics = list(contenders[0].figures)
    rows = -(-(len(metrics) + 2) // 3)
    figure = Figure((11, 0.4 + rows * (0.8 + 0.36 * len(contenders))), layout="constrained")
    figure.suptitle("Ranking the whole catalogue, with 95% intervals")
    panels = [
        (
            f"{metric.upper()} (%)",
            [100 * each.figures[metric] for each in contenders],
            100 * np.array([each.intervals[metric] for each in contenders]),
        )
        for metric in metrics
    ] + [
        ("Catalogue in some top 20 (%)", [100 * each.coverage for each in contenders], None),
        ("Training time (s)", [each.training_seconds for each in contenders], None),
    ]
    places = range(len(contenders))
    for number, (title, values, intervals) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, 3, number)
        axes.set_title(title, loc="left", fontsize="medium")
        _bars(axes, values, [_colour(n) for n in places], "{:,.1f}", intervals)
        axes.set_yticks(places, [each.model for each in contenders], **_PLAIN_TEXT)
    return _saved(figure, path)


def plot_explanation(explanation: "Explanation", path: str | os.PathLike[str]) -> Figure:
    """Draw a row for each of the last 250 events: edges as arcs, attention as a bar."""
    events = explanation.events[-_MAX_EVENTS:]
    clusters = sorted({event.cluster for event in events if event.cluster is not None})
    colours = [_colour(0 if e.cluster is None else clusters.index(e.cluster)) for e in events]
    legend_rows = -(-len(clusters) // 6)
    figure = Figure((9, 1.2 + 0.24 * (len(events) + legend_rows)), layout="constrained")
    title = f"Why {_label(explanation)} scores {explanation.score:.3g}"
    if len(events) < len(explanation.events):
        title += f" (last {len(events)} of {len(explanation.events):,} events)"
    figure.suptitle(title, **_PLAIN_TEXT)

    graph, attention = figure.subplots(1, 2, width_ratios=[2, 3])
    weights = np.array([100 * event.weight for event in events])
    _bars(attention, weights.tolist(), colours, "{:.1f}")
    labels = [f"{event.position}. {_label(event)}" for event in events]
    attention.set_yticks(range(len(events)), labels, fontsize="small", **_PLAIN_TEXT)
    attention.set_title("Share of attention (%)", loc="left", fontsize="medium")

    row_of = {event.position: row for row, event in enumerate(events)}
    edges = {(row_of[a], row_of[b]) for a, b in explanation.edges if a in row_of and b in row_of}
    _arcs(graph, edges, len(events))
    sizes = 25 + 95 * weights / (weights.max() or 1)
    graph.scatter(np.zeros(len(events)), range(len(events)), sizes, colours, zorder=3)
    graph.set(xlim=(-1.02, 0.06), ylim=attention.get_ylim())
    graph.set_title("The model's graph", loc="right", fontsize="medium")
    graph.set_axis_off()
    if clusters:
        keys = [Patch(color=_colour(n), label=f"cluster {c}") for n, c in enumerate(clusters)]
        figure.legend(handles=keys, loc="outside lower center", ncols=6, frameon=False)
    return _saved(figure, path)


def _bars(
    axes: Axes, values: list[float], colours: list, form: str, intervals: np.ndarray | None = None
) -> None:
    """Labelled bars from the top down, with `intervals [bars, 2]` across their ends."""
    places, ends = range(len(values)), np.array(values)
    axes.barh(places, values, 0.66, color=colours)
    if intervals is not None:
        low, high = intervals.T
        middle, half = (low + high) / 2, (high - low) / 2
        axes.errorbar(middle, places, xerr=half, fmt="none", ecolor="black", capsize=3, lw=1)
        ends = np.fmax(ends, high)
    longest = ends.max() or 1
    for place, value, end in zip(places, values, ends, strict=True):
        axes.text(end + 0.02 * longest, place, form.format(value), va="center", fontsize="small")
    axes.set(xlim=(0, 1.18 * longest), ylim=(len(values) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)


def _arcs(axes: Axes, edges: set[tuple[int, int]], rows: int) -> None:
    """Half ellipses left of the nodes. An edge that runs only one way gets an arrowhead."""
    pairs = np.array(sorted((a, b) for a, b in edges if a < b or (b, a) not in edges))
    if not len(pairs):
        return
    sources, targets = pairs.T
    spans = np.abs(targets - sources)
    reaches = np.sqrt(spans / max(spans.max(), 25))
    angles = np.linspace(0, np.pi, 41)
    x = -np.outer(reaches, np.sin(angles))
    y = sources[:, None] + np.outer(targets - sources, (1 - np.cos(angles)) / 2)
    opacity = np.clip(1.2 * rows / len(pairs), 0.04, 0.9)
    lines = list(np.stack([x, y], axis=2))
    axes.add_collection(LineCollection(lines, colors=_GREY, linewidths=0.9, alpha=opacity))
    one_way = np.array([(b, a) not in edges for a, b in pairs.tolist()])
    for marker, heads in [("v", one_way & (sources < targets)), ("^", sources > targets)]:
        middles = (sources + targets)[heads] / 2
        axes.scatter(-reaches[heads], middles, 14, _GREY, marker=marker, alpha=opacity)


def _colour(number: int) -> tuple[float, float, float, float]:
    return _COLOURS[number % len(_COLOURS)]


def _label(named: "Explanation | ExplainedEvent", width: int = 44) -> str:
    """One short line. Control characters would break it, and are not allowed in SVG."""
    text = "".join(c if c.isprintable() else " " for c in named.title or str(named.item))
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _saved(figure: Figure, path: str | os.PathLike[str]) -> Figure:
    check_target(path := Path(path))
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)
    return figure
