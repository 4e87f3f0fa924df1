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
from typing import Any

_SURE_TO_FIT = 1000  # bytes of a request
_line: Connection | None = None
_unanswered: deque[list[Any]] = deque()  # where each answer goes, in the order of the requests


@contextmanager
def assistant() -> Iterator[None]:
    """Enter this before torch is imported, or there will be none. An assistant may have one of its own."""
    from fmri_cli.core.parallel import cores, exit_with_parent, wait_until_safe_to_fork  # and so numpy

    global _line
    if _line or cores() == 1 or "torch" in sys.modules or not wait_until_safe_to_fork():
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

    process = context.Process(target=serve)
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
    if _line:
        request = pickle.dumps((name, arguments))
        if len(request) > _SURE_TO_FIT and _unanswered:  # or it and a large answer would wait for each other
            _wait_for(_unanswered[-1])
        with suppress(OSError):  # the assistant was killed
            _line.send_bytes(request)
            _unanswered.append(answer)

    def result() -> Any:
        _wait_for(answer)
        if not answer:
            answer.append(resolve_name(name)(*arguments))
        return answer[0]

    return result


def _wait_for(answer: list[Any]) -> None:
    with suppress(OSError, EOFError):
        while _line and any(answer is place for place in _unanswered):
            _unanswered.popleft().extend(_line.recv())


def _answer(line: Connection) -> None:
    with suppress(OSError, EOFError):  # the parent has gone
        while True:
            request, answer = line.recv_bytes(), []
            with suppress(Exception):
                name, arguments = pickle.loads(request)
                answer.append(resolve_name(name)(*arguments))
            line.send(answer)
