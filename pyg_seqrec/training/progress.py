"""The training loop's progress, on standard error."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 30


class TrainingProgress:
    """A bar with loss, speed and time left; where there is no terminal, a line now and then."""

    def __init__(self, visible: bool) -> None:
        console = Console(stderr=True)
        self._lines = visible and not console.is_terminal
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=self._lines or not visible,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._examples = 0
        self._start = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, epoch: str, loss: float, examples: int, done: int, total: int) -> None:
        """`examples` is new since the last call; `done` and `total` cover the whole run."""
        now = time.monotonic()
        self._examples += examples
        speed = self._examples / max(now - self._start, 1e-9)
        text = f"epoch {epoch}  loss {loss:.3f}  {speed:,.0f} examples/s"
        self._bar.update(self._task, description=text, completed=done, total=total)
        if self._lines and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self._bar.console.print(f"{text}  {(total - done) / speed:.0f} s left", markup=False)
