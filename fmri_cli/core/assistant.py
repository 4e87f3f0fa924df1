"""A second process for slow Python that needs no torch: composing the baselines, and drawing.

On a small cohort such work and the imports are the whole run. The assistant does its own imports on another
core, while this process imports torch. Nothing depends on it: without one, the work is done here.
"""

import multiprocessing
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread
from typing import Any

_line: Connection | None = None
_unanswered: deque[list[Any]] = deque()  # where each answer goes, in the order of the requests


@contextmanager
def assistant() -> Iterator[None]:
    """Enter this before torch is imported, or there will be none."""
    from fmri_cli.core.parallel import cores, exit_with_parent, wait_until_safe_to_fork  # and so numpy

    global _line
    if cores() == 1 or "torch" in sys.modules or not wait_until_safe_to_fork():
        yield
        return
    context = multiprocessing.get_context("fork")
    _line, far_end = context.Pipe()

    def serve() -> None:
        global _line
        _line = None
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
        exit_with_parent()
        _answer(far_end)

    process = context.Process(target=serve, daemon=True)
    process.start()
    far_end.close()
    try:
        yield
    finally:
        process.kill()
        process.join()
        _line = None
        _unanswered.clear()


def delegate(name: str, *arguments: Any) -> Callable[[], Any]:
    """Start the function `module:name`. Returns a function that waits for its result.

    What fails in the assistant is done again here, so it must be safe to repeat.
    """
    answer: list[Any] = []
    with suppress(OSError):  # the assistant was killed
        if _line:
            _line.send((name, arguments))
            _unanswered.append(answer)

    def result() -> Any:
        with suppress(OSError, EOFError):
            while _line and any(answer is place for place in _unanswered):
                _unanswered.popleft().extend(_line.recv())
        if not answer:
            answer.append(resolve_name(name)(*arguments))
        return answer[0]

    return result


def _answer(line: Connection) -> None:
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:  # or a large request and a large answer would wait for each other
        with suppress(OSError, EOFError):  # the parent has finished
            while True:
                requests.put(line.recv_bytes())

    Thread(target=listen, daemon=True).start()
    while True:
        request, answer = requests.get(), []
        with suppress(Exception):
            name, arguments = pickle.loads(request)
            answer.append(resolve_name(name)(*arguments))
        line.send(answer)
