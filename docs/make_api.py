"""Writes api.md from the docstrings: `python docs/make_api.py`."""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = {
    "pyg_seqrec.nn": None,  # all that it exports
    "pyg_seqrec.models": None,
    "pyg_seqrec.transforms": ["SessionGraph"],
    "pyg_seqrec.data": None,
    "pyg_seqrec.datasets": None,
    "pyg_seqrec.ops.adjacency": ["to_adj_t", "to_edges"],
    "pyg_seqrec": None,
    "pyg_seqrec.tune": ["tune"],
}


def signature(name, function):
    """The call, without annotations or `self`."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def markdown(docstring):
    """`Args:` and `Shapes:` become lists; other indented blocks are code already."""

    def section(match):
        body = textwrap.dedent(match[2])
        if match[1] == "Args":
            body = re.sub(r"^(\S.*?):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"*{match[1]}*\n\n{body}"

    return re.sub(r"^(Args|Shapes):\n((?: {4}.*\n?|\n)+)", section, docstring, flags=re.MULTILINE)


def methods(cls):
    """`forward`, and the documented public methods and properties that `cls` itself defines."""
    for name, member in vars(cls).items():
        if name.startswith("_") or not (inspect.isroutine(member) or isinstance(member, property)):
            continue
        member = getattr(cls, name)
        if member.__doc__ or name == "forward":
            call = f"`{name}`" if isinstance(member, property) else signature(name, member)
            yield f"**{call}**\n\n{markdown(inspect.cleandoc(member.__doc__ or ''))}".strip()


def settings_table(presets):
    """Each setting's value in each preset, and the docstring under its field."""
    first, notes = next(iter(presets.values())), {}
    for cls in type(first).__mro__[-2::-1]:
        for field, after in pairwise(ast.parse(inspect.getsource(cls)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                notes[field.target.id] = " ".join(after.value.value.split())
    rows = [["setting", *presets, "meaning"], ["---"] * (len(presets) + 2)]
    for name in vars(first):
        values = (f"`{getattr(preset, name)!r}`" for preset in presets.values())
        rows.append([f"`{name}`", *values, notes.get(name, "")])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def entry(name, member):
    yield f"### {name}"
    if not (inspect.isclass(member) and issubclass(member, Exception)):
        yield signature(name, member)
    yield markdown(inspect.getdoc(member)).strip()
    if inspect.isclass(member):
        if getattr(member, "PRESETS", None):
            yield settings_table(member.PRESETS)
        yield from methods(member)


def render():
    contents, blocks = [], []
    for path, names in MODULES.items():
        module = import_module(path)
        names = names or module.__all__
        contents.append(f"| `{path}` | {', '.join(f'[{n}](#{n.lower()})' for n in names)} |")
        blocks.append(f"## `{path}`")
        for name in names:
            blocks.extend(entry(name, getattr(module, name)))
    head = "# API reference\n\nGenerated from the docstrings by `python docs/make_api.py`."
    index = "\n".join(["| module | names |", "| --- | --- |", *contents])
    return "\n\n".join([head, index, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
