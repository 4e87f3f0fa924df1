"""Threads, for work that releases the interpreter lock."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache
from typing import TypeVar

import joblib

T = TypeVar("T")
R = TypeVar("R")


@cache
def cores() -> int:
    """The cores that this process may use: affinity, container limits and $LOKY_MAX_CPU_COUNT count."""
    return int(joblib.cpu_count())


def thread_map(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    threads: int | None = None,
    ordered: bool = True,
    initializer: Callable[[], None] | None = None,
) -> Iterator[R]:
    """Map on every core. After an error or Ctrl-C, work not yet started is dropped and none is awaited."""
    pool = ThreadPoolExecutor(threads or cores(), initializer=initializer)
    finished = False
    try:
        if ordered:
            yield from pool.map(function, items)
        else:
            yield from (job.result() for job in as_completed([pool.submit(function, i) for i in items]))
        finished = True
    finally:
        pool.shutdown(wait=finished, cancel_futures=True)
