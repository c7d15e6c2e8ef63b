import time
from dataclasses import dataclass
from statistics import median
from typing import Callable, Iterator


@dataclass
class Figure:
    name: str
    ours: float
    baseline: float | None = None
    unit: str = "s"


Figures = Iterator[Figure]


def timed(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def in_turns(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """Each side's median. They take turns, so that a machine that is busy for a while slows them all."""
    return [median(times) for times in zip(*([side() for side in sides] for _ in range(rounds)))]
