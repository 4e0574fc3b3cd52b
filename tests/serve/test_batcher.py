import asyncio
import threading

import pytest

from pyg_seqrec.serve.batcher import Batcher


class Inverses:
    """Records its batches, and holds the first until it is released."""

    def __init__(self, batches):
        self.batches, self.entered, self.released = batches, threading.Event(), threading.Event()

    def __call__(self, numbers):
        self.batches.append(numbers)
        self.entered.set()
        assert self.released.wait(30)
        return [1 / number for number in numbers]


async def busy(batcher, work, *calls):
    """Tasks for `work(1)`, which is left running, and for the calls that queue behind it."""
    first = asyncio.create_task(batcher.submit(work, 1))
    assert await asyncio.to_thread(work.entered.wait, 30)
    rest = [asyncio.create_task(batcher.submit(*call)) for call in calls]
    await asyncio.sleep(0)
    return [first, *rest]


def test_calls_that_wait_are_joined_by_their_work_and_take_turns():
    batches = []
    work, other = Inverses(batches), Inverses(batches)
    other.released.set()

    async def scenario():
        calls = [(work, 2), (other, 4), (work, 5), (work, 8), (other, 10)]
        tasks = await busy(Batcher(10, max_batch=2), work, *calls)
        work.released.set()
        return await asyncio.gather(*tasks)

    assert asyncio.run(scenario()) == [1, 0.5, 0.25, 0.2, 0.125, 0.1]
    assert batches == [[1], [2, 5], [4, 10], [8]]


def test_a_fault_or_a_cancelled_call_leaves_the_rest_of_its_batch_alone():
    work = Inverses([])

    async def scenario():
        tasks = await busy(Batcher(10), work, (work, 2), (work, 0), (work, 5), (work, 4))
        tasks[3].cancel()
        work.released.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    _, half, fault, cancelled, quarter = asyncio.run(scenario())
    assert (half, quarter) == (0.5, 0.25)
    assert isinstance(fault, ZeroDivisionError)
    assert isinstance(cancelled, asyncio.CancelledError)


def test_a_full_queue_refuses_without_waiting_and_then_recovers():
    work = Inverses([])

    async def scenario():
        tasks = await busy(batcher := Batcher(2), work, (work, 2))
        with pytest.raises(asyncio.QueueFull):
            await batcher.submit(work, 4)
        work.released.set()
        await asyncio.gather(*tasks)
        return await asyncio.gather(batcher.submit(work, 4), batcher.submit(work, 5))

    assert asyncio.run(scenario()) == [0.25, 0.2]
