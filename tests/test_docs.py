import re
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from docs.make_api import PAGE, markdown, render

DOCS = Path(__file__).parents[1] / "docs"


def test_the_api_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run `python docs/make_api.py`"


def test_arguments_become_a_list():
    docstring = "Adds.\n\nArgs:\n    a, b: the terms: any\n        numbers.\n\nMore."
    assert (
        markdown(docstring) == "Adds.\n\n*Args*\n\n- `a, b`: the terms: any\n    numbers.\n\nMore."
    )


def test_each_equation_links_to_code_that_exists():
    page = (DOCS / "equations.md").read_text(encoding="utf-8")
    links = re.findall(r"\[`([\w.]+)`\]\(\.\./(\S+)\.py\)", page)
    assert len(links) == page.count("](../")
    for name, path in links:
        module = import_module(path.replace("/", "."))
        assert attrgetter(name)(module).__module__ == module.__name__
