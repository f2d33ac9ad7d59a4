"""Times GPU calls against each other.

A GPU slows down as it heats, so whoever ran last would lose. The contestants take turns in short bursts, with
rests between them, and the median of the rounds counts.
"""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

Call = Callable[[], object]

ROUNDS = 7
BURST_SECONDS = 0.01
REST_SECONDS = 0.04


def seconds_each(call: Call, count: int) -> float:
    """The device's time for one of `count` calls in a row. One more goes first, so that the queue is never empty."""
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    begin.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(begin.elapsed_time(end)) / 1e3 / count


def race(contestants: Mapping[str, Call]) -> dict[str, float]:
    """Seconds for one call of each contestant."""
    counts = {name: max(3, round(BURST_SECONDS / seconds_each(call, 2))) for name, call in contestants.items()}
    rounds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, call in contestants.items():
            time.sleep(REST_SECONDS)
            rounds[name].append(seconds_each(call, counts[name]))
    return {name: statistics.median(times) for name, times in rounds.items()}
