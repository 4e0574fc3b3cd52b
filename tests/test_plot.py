from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from pyg_seqrec import InputError
from pyg_seqrec.plot import check_target, plot_comparison, plot_explanation
from pyg_seqrec.recommender.comparison import Contender
from pyg_seqrec.recommender.results import ExplainedEvent, Explanation

CONTENDERS = [
    Contender("popular", {"hr@20": 0.0}, {"hr@20": (0.0, 0.0)}, 0.01, 0.0),
    Contender("knn", {"hr@20": 0.25}, {"hr@20": (0.26, 0.3)}, 0.5, 1.5),
    Contender("tagnn", {"hr@20": 0.5}, {"hr@20": (0.4, 0.55)}, 0.75, 90.0),
]


def explanation_of(count, clusters=None):
    weights = np.arange(1, count + 1) / (count * (count + 1) / 2)
    events = [
        ExplainedEvent(n + 3, n, None, weight, clusters and n % clusters)
        for n, weight in enumerate(weights)
    ]
    return Explanation("x", None, 1.5, events, list(pairwise(range(3, count + 3))), [])


def widths(axes):
    return [bar.get_width() for bar in axes.patches]


@pytest.mark.parametrize(
    ("name", "start"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.pdf", b"%PDF")]
)
def test_the_suffix_chooses_the_format(tmp_path, name, start):
    plot_explanation(explanation_of(1), str(tmp_path / name))
    assert [path.read_bytes()[: len(start)] for path in tmp_path.iterdir()] == [start]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.gif", ".png, .svg, .pdf"), ("gone/a.png", "no folder"), ("d.png", "is a folder")],
)
def test_a_bad_target_is_refused(tmp_path, name, cause):
    (tmp_path / "d.png").mkdir()
    with pytest.raises(InputError, match=cause):
        check_target(tmp_path / name)


def test_a_failed_drawing_leaves_the_old_picture(tmp_path, monkeypatch):
    def fill_the_disk(figure, file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.png").write_bytes(b"old")
    monkeypatch.setattr(Figure, "savefig", fill_the_disk)
    with pytest.raises(InputError, match="No space"):
        plot_comparison(CONTENDERS, path)
    assert path.read_bytes() == b"old"


def test_comparison_shows_figures_intervals_coverage_and_time(tmp_path):
    hits, coverage, time = plot_comparison(CONTENDERS, tmp_path / "a.png").axes
    assert [label.get_text() for label in hits.get_yticklabels()] == ["popular", "knn", "tagnn"]
    assert [*map(widths, (hits, coverage, time))] == [[0, 25, 50], [1, 50, 75], [0, 1.5, 90]]
    intervals = np.array(hits.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(intervals, [[0, 0], [26, 30], [40, 55]])


def test_explanation_shows_weights_clusters_and_each_link_once(tmp_path):
    explanation = replace(explanation_of(4, clusters=2), edges=[(3, 5), (5, 3), (6, 4)])
    figure = plot_explanation(explanation, tmp_path / "a.png")
    graph, attention = figure.axes
    assert widths(attention) == pytest.approx([10, 20, 30, 40])
    colours = [bar.get_facecolor() for bar in attention.patches]
    assert colours[0] == colours[2] != colours[1] == colours[3]
    assert [text.get_text() for text in figure.legends[0].texts] == ["cluster 0", "cluster 1"]
    assert [list(arc[[0, -1], 1]) for arc in graph.collections[0].get_segments()] == [
        [0, 2],
        [3, 1],
    ]


def test_a_long_history_shows_its_last_events_without_overlap(tmp_path):
    figure = plot_explanation(explanation_of(260), tmp_path / "a.svg")
    labels = figure.axes[1].get_yticklabels()
    assert (len(labels), labels[-1].get_text()) == (250, "262. 259")
    assert "last 250 of 260" in figure.get_suptitle()
    boxes = [label.get_window_extent() for label in labels]
    assert all(upper.y0 > lower.y1 for upper, lower in pairwise(boxes))


def test_titles_stay_text(tmp_path):
    title = "$\\nonsense{$ --> <b>&\x01"
    event = ExplainedEvent(1, "a", title, 1.0, None)
    figure = plot_explanation(Explanation("x", title, 0.0, [event], [], []), tmp_path / "a.svg")
    assert figure.axes[1].get_yticklabels()[0].get_text() == f"1. {title[:-1]} "
    ElementTree.parse(tmp_path / "a.svg")
