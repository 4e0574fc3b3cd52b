"""The tables of `benchmarks.accuracy`, in percent. Each follows a comment that names it."""

import re
from functools import reduce
from statistics import mean, stdev

from benchmarks import accuracy_plan as plan
from benchmarks.accuracy_plan import DATA

AT_20, AT_10 = ["hr@20", "mrr@20"], ["hr@10", "ndcg@10"]
SAMPLED = ["hr@10", "ndcg@10", "auc", "gauc", "mrr", "ndcg@2"]
_T_OF_THREE = 4.303  # Student's t for a 95% interval


class Results:
    def __init__(self, results):
        self.results = results

    def runs(self, part, data, model):
        names = (f"{part}/{data}/{model}/{seed}" for seed in range(plan.SEEDS))
        return [self.results[name] for name in names if name in self.results]

    def values(self, part, data, model, *keys):
        runs = self.runs(part, data, model)
        return [100 * reduce(dict.__getitem__, keys, each) for each in runs]


def spread(values):
    """The mean, and with several seeds their standard deviation."""
    deviation = f" ± {stdev(values):.2f}" if len(values) > 1 else ""
    return f"{mean(values):.2f}{deviation}" if values else ""


def change(values, base):
    """The mean of each seed's difference, with a 95% interval."""
    if len(values) != plan.SEEDS or len(base) != plan.SEEDS:
        return ""
    gaps = [value - other for value, other in zip(values, base, strict=True)]
    return f"{mean(gaps):+.2f} ± {_T_OF_THREE * stdev(gaps) / len(gaps) ** 0.5:.2f}"


def label(model):
    return "`{}`".format(model.removesuffix("/default").replace("/", "`, `"))


def figures_table(results, sets, models, metrics, timed=True):
    title, time = " / ".join(metrics).upper(), ["s"] * timed
    yield ["model", *(each for data in sets for each in (f"{DATA[data].title} {title}", *time))]
    for model in models:
        row = [label(model)]
        for data in sets:
            cells = (spread(results.values("test", data, model, "full", m)) for m in metrics)
            row.append(" / ".join(filter(None, cells)))
            runs = results.runs("test", data, model)
            times = [each["seconds"] for each in runs if each["seconds"] and each["epochs"]]
            row += [f"{mean(times):.0f}" if times else ""] * timed
        yield row


def sampled_table(results):
    yield ["data", "model", *map(str.upper, SAMPLED)]
    for data in plan.HISTORIES:
        for model in plan.HISTORY_MODELS:
            columns = (results.values("test", data, model, "sampled", each) for each in SAMPLED)
            yield [
                DATA[data].title,
                label(model),
                *(f"{mean(c):.2f}" if c else "" for c in columns),
            ]


def parts_table(results, sets, parts, columns):
    """`columns` maps a heading to the keys of a figure."""
    yield ["", *(f"{DATA[data].title}, {name}" for data in sets for name in columns)]
    first, *others = parts

    def cells(model):
        return [results.values("validation", d, model, *k) for d in sets for k in columns.values()]

    yield [parts[first][0], *(f"{mean(each):.2f}" if each else "" for each in cells(first))]
    for model in others:
        yield [parts[model][0], *map(change, cells(model), cells(first))]


def rerank_table(results):
    yield ["data", "part", "reranked", "its head", "gain", "lost without SURGE's logit"]
    groups = [("validation", plan.HISTORIES), ("test", [*plan.HISTORIES, *plan.SMALL])]
    for part, data in ((part, data) for part, sets in groups for data in sets):
        if results.runs(part, data, "surge/default"):
            yield [DATA[data].title, part, *_rerank_cells(results, part, data)]


def _rerank_cells(results, part, data):
    def figure(*keys):
        return mean(results.values(part, data, "surge/default", *keys))

    full = figure("full", "ndcg@10")
    yield from (f"{full:.2f}", f"{figure('rerank', 'head', 'ndcg@10'):.2f}")
    for name in ("head", "counts"):
        other, low, high = (figure("rerank", name, key) for key in ("ndcg@10", "low", "high"))
        yield f"{full - other:+.2f} ({low:+.2f} to {high:+.2f})"


def position_table(results):
    yield ["positions", "`L_P`, weight", "rank correlation", "NDCG@10", "after shuffling"]
    for model, (name, settings) in plan.POSITION_FORMS.items():
        order, plain, shuffled = (
            results.values("validation", plan.SURGE_ABLATED, model, "network", key)
            for key in ("order", "ndcg@10", "shuffled")
        )
        correlation = change([each / 100 for each in order], [0] * plan.SEEDS)
        has_positions = "no" if "num_positions" in settings else "yes"
        yield [has_positions, name, correlation, spread(plain), change(shuffled, plain)]


def memory_table(results):
    yield ["items", *plan.MEMORY_FORMS.values()]
    for size in plan.CATALOGUES:
        runs = (results.runs("memory", "diginetica", f"{f}/{size}") for f in plan.MEMORY_FORMS)
        yield [f"{size:,}", *(f"{each[0]['megabytes']:,.0f}" if each else "" for each in runs)]


def with_tables(page, saved):
    results = Results(saved)
    sessions = {metric.upper(): ("full", metric) for metric in AT_20}
    surge = {"whole model": ("full", "ndcg@10"), "network": ("network", "ndcg@10")}
    head = {"NDCG@10": ("full", "ndcg@10")}
    tables = {
        "sessions": figures_table(results, plan.SESSIONS, plan.SESSION_MODELS, AT_20),
        "papers": figures_table(results, plan.SESSIONS, plan.PAPER_MODELS, AT_20, timed=False),
        "histories": figures_table(results, plan.HISTORIES, plan.HISTORY_MODELS, AT_10),
        "small": figures_table(results, plan.SMALL, plan.SMALL_MODELS, AT_10, timed=False),
        "sampled": sampled_table(results),
        "session parts": parts_table(results, [plan.SESSION_ABLATED], plan.SESSION_PARTS, sessions),
        "paper parts": parts_table(results, [plan.PAPER_ABLATED], plan.PAPER_PARTS, sessions),
        "memory": memory_table(results),
        "surge parts": parts_table(results, [plan.SURGE_ABLATED], plan.SURGE_PARTS, surge),
        "positions": position_table(results),
        "rerank": rerank_table(results),
        "head": parts_table(results, plan.HISTORIES, plan.HEAD_ALONE, head),
    }
    for name, (top, *rows) in tables.items():
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (top, ["---"] * len(top), *rows))
        marker = f"<!-- table: {name} -->\n"
        page = re.sub(rf"{marker}(\|.*\n)*", marker + lines, page)
    return page
