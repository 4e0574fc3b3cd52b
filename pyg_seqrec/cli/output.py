"""Tables and JSON on standard output."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_seqrec.recommender.comparison import Contender


def printable(text: str, keep_lines: bool = False) -> str:
    """Users' text with the control characters, which a terminal would obey, spelled out."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]" if keep_lines else r"[\x00-\x1f\x7f-\x9f]"
    return re.sub(controls, lambda match: repr(match[0])[1:-1], text)


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_table(rows: Sequence[Mapping[str, Any]], title: str | None = None) -> None:
    """A column for each key that some row has a value for."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    names = [name for name in (rows[0] if rows else ()) if any(r[name] is not None for r in rows)]
    table = Table(*(Column(name, overflow="fold") for name in names), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(row[name])) for name in names))
    if title is not None:
        print(printable(title))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_facts(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(facts)
    flat = dict(_flatten(facts))
    width = max(map(len, flat))
    for name, value in flat.items():
        print(f"{name:{width}}  {_cell(value)}")


def print_comparison(contenders: Iterable["Contender"], title: str) -> None:
    def cell(contender: "Contender", metric: str) -> str:
        low, high = contender.intervals[metric]
        return f"{100 * contender.figures[metric]:.1f} ({100 * low:.1f}-{100 * high:.1f})"

    rows = [
        {
            "model": each.model,
            **{metric: cell(each, metric) for metric in each.figures},
            "coverage": f"{100 * each.coverage:.0f}",
            "training": f"{each.training_seconds:.1f} s",
        }
        for each in contenders
    ]
    print_table(rows, f"{title}: whole catalogue, in percent, with 95% intervals")


def _flatten(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield from _flatten(dict(enumerate(value, 1)), f"{prefix}{name}.")  # type: ignore[arg-type]
        elif value is not None:
            yield prefix + str(name), value


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or abs(value) >= 1e-3 else f"{value:.2e}"
    return "" if value is None else printable(str(value))
