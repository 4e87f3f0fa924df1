"""Threads, for work that releases the interpreter lock, and forking after them."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import cache
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar

import joblib

T = TypeVar("T")
R = TypeVar("R")
_PR_SET_PDEATHSIG = 1


@cache
def cores() -> int:
    """The cores that this process may use: affinity, container limits and $LOKY_MAX_CPU_COUNT count.

    So does a Slurm allocation, which not every cluster enforces.
    """
    found = int(joblib.cpu_count())
    return min(
        found, int(os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or found)
    )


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


def wait_until_safe_to_fork(seconds: float = 2) -> bool:
    """Whether this is Linux and, within that time, no other thread can be holding a library's lock.

    A child would wait for that lock for ever. Joining threads is not enough: `join` returns before their
    native clean-up, in which MKL locks its allocator.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):  # a thread ended while it was looked at
            states = [
                stat.read_bytes().rpartition(b")")[2].split()[0]
                for stat in Path("/proc/self/task").glob("*/stat")
            ]
            if len(states) - states.count(b"S") == 1:  # all are asleep but this one
                return True
        time.sleep(0.001)
    return False


def exit_with_parent() -> None:
    """If this process was forked or spawned, make it end when its parent does, however that happens."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    if not (parent := multiprocessing.parent_process()):
        return
    if sys.platform == "linux":  # a watching thread would rule out forking
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:
            os._exit(1)
    elif parent.sentinel is not None:  # joblib's workers have none
        threading.Thread(target=watch, args=[parent], daemon=True).start()


class Background:
    """Work that the caller need not wait for, each piece in a forked process. It must not touch a GPU.

    A thread would compete for the interpreter with the loop that feeds the GPU.
    """

    def __init__(self) -> None:
        self._running: list[BaseProcess] = []

    def start(self, work: Callable[[], object]) -> None:
        """Where forking is not safe, the work is done at once."""
        self.wait(leaving=cores() - 1)
        if not wait_until_safe_to_fork():
            work()
            return
        process = multiprocessing.get_context("fork").Process(target=_in_background, args=(work,))
        process.start()
        self._running.append(process)

    def wait(self, leaving: int = 0) -> None:
        while len(self._running) > leaving:
            self._running.pop(0).join()


def _in_background(work: Callable[[], object]) -> None:
    exit_with_parent()
    gc.freeze()  # the parent's garbage may hold GPU memory, which only the parent can free
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    work()
