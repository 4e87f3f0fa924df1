"""Many fits on the CPU: one per core, which is faster than sharing each small operation between cores."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

import torch

from fmri_cli.core.errors import UserError
from fmri_cli.core.memory import keep_freed_memory
from fmri_cli.core.parallel import cores, exit_with_parent, wait_until_safe_to_fork
from fmri_cli.core.progress import Advance
from fmri_cli.features.batching import spread, torch_threads
from fmri_cli.features.scans import Rows, ScanInputs
from fmri_cli.training import loop
from fmri_cli.training.backend import Backend
from fmri_cli.training.job import Fit, Job, Pause

# A job's position in its list, and its fit or why it has none. One that diverges does not stop the others.
Attempt = tuple[int, Fit | UserError]

_POLL_SECONDS = 0.2
_GRAM_ENTRIES_AT_ONCE = 250_000_000  # decomposing takes about 24 bytes for each


def complete(job: Job, inputs: ScanInputs, backend: Backend, on_pause: Callable[[Pause], object]) -> Fit:
    """Run one fit to its end."""
    steps = loop.fit(job, inputs, backend)
    try:
        while True:
            on_pause(next(steps))
    except StopIteration as end:
        return end.value


def _attempt(
    job: Job, inputs: ScanInputs, backend: Backend, on_pause: Callable[[Pause], object]
) -> Fit | UserError:
    try:
        return complete(job, inputs, backend, on_pause)
    except UserError as error:
        return error.with_traceback(None)  # which would keep the fit's tensors


def run_estimators(
    jobs: Sequence[Job], inputs: ScanInputs, backend: Backend, advance: Advance
) -> Iterator[Attempt]:
    """Estimators draw no random numbers and share a Gram matrix, so threads suit them."""
    keep_freed_memory()
    most = max(1, _GRAM_ENTRIES_AT_ONCE // len(jobs[0].train.rows) ** 2)
    for attempt in spread(
        lambda index: (index, _attempt(jobs[index], inputs, backend, id)),
        range(len(jobs)),
        backend.device,
        ordered=False,
        most=most,
    ):
        advance(1)
        yield attempt


def run(
    jobs: Sequence[Job], inputs: ScanInputs, backend: Backend, advance: Advance, folds: int
) -> Iterator[Attempt]:
    """Yield the networks' fits as they finish. Each needs a process, for a random generator of its own.

    The last bits of a result depend on its number of threads. So that comes from the number of `folds`,
    never from how many fits happen to be missing.
    """
    threads = max(1, cores() // folds)
    workers = min(len(jobs), cores() // threads)
    if workers > 1:
        yield from _run_in_processes(jobs, inputs, backend, advance, workers, threads)
        return
    for index, job in enumerate(jobs):
        yield index, _train_here(job, inputs, backend, threads, advance)


def _train_here(
    job: Job, inputs: ScanInputs, backend: Backend, threads: int, advance: Advance
) -> Fit | UserError:
    done = 0.0

    def on_pause(pause: Pause) -> None:
        nonlocal done
        done += (share := job.epoch_share * (pause is Pause.EPOCH))
        advance(share)

    fit = _train(job, inputs, backend, threads, on_pause)
    advance(1 - done)
    return fit


def _train(
    job: Job, inputs: ScanInputs, backend: Backend, threads: int, on_pause: Callable[..., object]
) -> Fit | UserError:
    keep_freed_memory()
    with torch_threads(threads), torch.random.fork_rng(devices=[]):
        return _attempt(job, inputs, backend, on_pause)


@dataclass(frozen=True)
class _Shared:
    jobs: Sequence[Job]
    tensors: dict[str, Rows]
    backend: Backend
    threads: int
    done: Any  # each job's share of its work, in shared memory
    stop: Any


def _run_in_processes(
    jobs: Sequence[Job], inputs: ScanInputs, backend: Backend, advance: Advance, workers: int, threads: int
) -> Iterator[Attempt]:
    # A fork shares the inputs and the imports at no cost. OpenMP's and CUDA's threads do not survive one.
    can_fork = threads == 1 and not torch.cuda.is_available() and wait_until_safe_to_fork()
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    shared = _Shared(
        jobs, inputs.tensors, backend, threads, context.RawArray("d", len(jobs)), context.RawValue("b")
    )
    with torch_threads(1), ProcessPoolExecutor(workers, context, _start_worker, (shared,)) as pool:
        reported = 0.0
        try:
            running = {pool.submit(_work, index) for index in range(len(jobs))}
            while running:
                finished, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                advance(-reported + (reported := sum(shared.done)))
                for future in sorted(finished, key=lambda future: future.exception() is not None):
                    yield future.result()
        except BrokenProcessPool:
            raise UserError(
                "A training process was killed, most likely for lack of memory. "
                "Lower train.batch_size, or use fewer cores with LOKY_MAX_CPU_COUNT."
            ) from None
        finally:
            shared.stop.value = True
            pool.shutdown(cancel_futures=True)


_shared: _Shared


def _start_worker(shared: _Shared) -> None:
    global _shared
    _shared = shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    if sys.platform == "linux":  # and so is Slurm's warning that time is up, on which the job is requeued
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    exit_with_parent()


def _work(index: int) -> Attempt:
    job = _shared.jobs[index]

    def on_pause(pause: Pause) -> None:
        if _shared.stop.value:
            raise InterruptedError
        _shared.done[index] += job.epoch_share * (pause is Pause.EPOCH)

    fit = _train(job, ScanInputs(_shared.tensors), _shared.backend, _shared.threads, on_pause)
    _shared.done[index] = 1
    return index, fit
