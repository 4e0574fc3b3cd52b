"""The layout benchmark's rows as Markdown tables and as a plot."""

import math
from collections import defaultdict

from benchmarks.layouts_histories import STAGES, Case

TRAINING, SCORING = "forward_backward_ms", "forward_ms"
PASSES = {SCORING: "forward", TRAINING: "forward and backward"}


def by_case(rows, stage, column):
    """`{case: {layout: value}}`, without what was skipped."""
    values = defaultdict(dict)
    for row in rows:
        if row["stage"] == stage and column in row:
            values[Case(*map(row.get, Case._fields))][row["layout"]] = row[column]
    return dict(values)


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def fastest_table(rows):
    """The whole model's fastest layout, and its lead: dense against the best sparse one."""
    times = {column: by_case(rows, "model", column) for column in PASSES}
    epsilons = sorted({case.epsilon for case in times[TRAINING]})
    lines = []
    for column, name in PASSES.items():
        for sizes in sorted({case[:3] for case in times[column]}):
            cells = [_winner(times[column].get((*sizes, epsilon), {})) for epsilon in epsilons]
            lines.append([name, *(f"{size:,}" for size in sizes), *cells])
    header = ["pass", "events", "histories", "candidates", *(f"ε = {e}" for e in epsilons)]
    return markdown(header, lines)


def _winner(times):
    ranked = sorted(times, key=times.get)
    if len(ranked) < 2 or "dense" not in times:
        return ranked[0] if ranked else "–"
    rival = ranked[1] if ranked[0] == "dense" else "dense"
    return f"{ranked[0]} {times[rival] / times[ranked[0]]:.1f}×"


def cost_table(rows):
    """Milliseconds and peak megabytes of the whole model, forward and backward, at two ε."""
    times, peaks = by_case(rows, "model", TRAINING), by_case(rows, "model", "peak_mb")
    layouts = list(dict.fromkeys(row["layout"] for row in rows))
    epsilons = sorted({case.epsilon for case in times})
    lines = [
        [f"{case.events:,} × {case.histories}", case.epsilon]
        + [
            f"{times[case][name]:,.0f} / {peaks[case][name]:,.0f}" if name in times[case] else "–"
            for name in layouts
        ]
        for case in _main_cases(times)
        if case.epsilon in (epsilons[0], epsilons[-1])
    ]
    return markdown(["events × histories", "ε", *layouts], lines)


def auto_table(rows):
    """How much longer `auto` takes than the fastest named layout."""
    lines, losses = defaultdict(list), []
    for column in PASSES:
        for case, times in by_case(rows, "model", column).items():
            auto = times.pop("auto", None)
            if auto and times:
                best = min(times, key=times.get)
                losses.append(auto / times[best] - 1)
            lines[case].append(f"{losses[-1]:+.0%} on {best}" if auto and times else "–")
    table = markdown(
        [*Case._fields[:3], "ε", *PASSES.values()],
        [[*case, *cells] for case, cells in lines.items()],
    )
    within = sum(loss <= 0.15 for loss in losses)
    worst = max(losses, default=0)
    return f"{table}\n\n{within} of {len(losses)} are within 15%; the worst is {worst:+.0%}."


def session_table(rows):
    """The dense form's milliseconds, and how many times as fast each other layout is."""
    lines, layouts = [], []
    for case, times in by_case(rows, "sessions", TRAINING).items():
        dense, layouts = times.pop("dense"), list(times)
        speeds = [f"{dense / time:.2f}×" for time in times.values()]
        lines.append([f"{case.histories:,}", f"{dense:,.2f}", *speeds])
    return markdown(["batch", "dense, ms", *layouts], lines)


def _main_cases(cases):
    """For each length, the cases with the fewest candidates and then the most histories."""
    sizes = {case.events: case[:3] for case in sorted(cases, key=lambda c: (-c.candidates, c))}
    return sorted(case for case in cases if case[:3] == sizes[case.events])


def plot(rows, path):
    """Time against ε for each stage and length. Lines cross where the fastest layout changes."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    times = {stage: found for stage in STAGES if (found := by_case(rows, stage, TRAINING))}
    cases = _main_cases({case for found in times.values() for case in found})
    if not cases:
        return
    panels, epsilons = sorted({c[:3] for c in cases}), sorted({c.epsilon for c in cases})
    figure = Figure(figsize=(2 + 2 * len(panels), 1 + 2 * len(times)), layout="constrained")
    grid = figure.subplots(len(times), len(panels), sharex=True, squeeze=False)
    styles = {"dense": "kD-", "edges": "C1s-", "csr": "C0o-", "torch_sparse": "C2^-"}
    for (stage, found), axes in zip(times.items(), grid, strict=True):
        axes[0].set_ylabel(f"{stage}, ms")
        for sizes, ax in zip(panels, axes, strict=True):
            for layout, style in styles.items():
                line = [found.get((*sizes, e), {}).get(layout, math.nan) for e in epsilons]
                ax.loglog(epsilons, line, style, markersize=4, label=layout)
            low, high = ax.get_ylim()
            ax.set_ylim(min(low, high / 4), max(high, 1.2 * low))  # so that noise looks small
            ax.set_xticks(epsilons, map(str, epsilons))
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.yaxis.set(major_formatter="{x:,g}", minor_formatter=NullFormatter())
            ax.grid(alpha=0.3)
    for (events, histories, _), top, bottom in zip(panels, grid[0], grid[-1], strict=True):
        top.set_title(f"{events:,} events × {histories}", fontsize=10)
        bottom.set_xlabel("ε")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle("Forward and backward (missing points were skipped)")
    figure.savefig(path, dpi=100)


def update_page(page, sections):
    """Replace what lies between `<!-- name -->` and `<!-- end -->` for each named section."""
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        start = text.index(marker := f"<!-- {name} -->\n") + len(marker)
        text = f"{text[:start]}{content}\n{text[text.index('<!-- end -->', start) :]}"
    page.write_text(text, encoding="utf-8")
