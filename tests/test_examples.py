import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "examples"
# Well above guessing: 10 of 400 items, the commoner of two classes, one of three.
FLOORS = {
    "training_loop.py": ("hit_rate", 0.4),
    "other_encoder.py": ("hit_rate", 0.4),
    "mixed_layers.py": ("accuracy", 0.85),
    "point_clouds.py": ("accuracy", 0.75),
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.name)
def test_an_example_is_short_and_learns_its_task(path):
    assert len(path.read_text(encoding="utf-8").splitlines()) < 60
    name, floor = FLOORS[path.name]
    assert runpy.run_path(str(path))[name] > floor
