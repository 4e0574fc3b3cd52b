"""One queue and one thread for all of the model's work."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")
Work = Callable[[list[Argument]], Sequence[Result]]
"""A hashable function from a batch of arguments to a result for each."""


class Batcher:
    """Joins the calls that arrive while the thread is busy. A lone call starts at once.

    Args:
        max_queue: how many calls may be unanswered. One more raises `asyncio.QueueFull`.
        max_batch: bounds the time for which one batch keeps the others waiting.
    """

    def __init__(self, max_queue: int, max_batch: int = 64) -> None:
        self._max_queue, self._max_batch = max_queue, max_batch
        self._thread = ThreadPoolExecutor(1, "pyg-seqrec-model")
        self._waiting: dict[Work, list[tuple[Any, asyncio.Future]]] = {}
        self._unanswered = 0
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, work: Work[Argument, Result], argument: Argument) -> Result:
        """`work([argument])[0]`, computed in a batch with other calls of an equal `work`."""
        if self._unanswered >= self._max_queue:
            raise asyncio.QueueFull
        future = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(work, []).append((argument, future))
        self._unanswered += 1
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await future

    async def call(self, function: Callable[[], Result]) -> Result:
        """`function()`, in its turn."""
        return await self.submit(lambda _: [function()], None)

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            work = next(iter(self._waiting))
            calls = self._waiting.pop(work)
            if rest := calls[self._max_batch :]:
                self._waiting[work] = rest  # at the back, so that no kind of work starves another
            arguments, futures = zip(*calls[: self._max_batch], strict=True)
            outcomes = await loop.run_in_executor(self._thread, _outcomes, work, list(arguments))
            self._unanswered -= len(futures)
            for future, outcome in zip(futures, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)


def _outcomes(work: Work, arguments: list[Any]) -> Sequence[Any]:
    """A result or an error for each argument. A failed batch is redone one argument at a time."""
    try:
        return work(arguments)
    except Exception as error:
        if len(arguments) == 1:
            return [error]
    return [_outcomes(work, [argument])[0] for argument in arguments]
