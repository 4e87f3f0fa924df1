"""Many fits on one GPU: each has its own stream, random generator and CUDA graphs, and they take turns."""

import gc
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Advance
from fmri_cli.features.scans import ScanInputs
from fmri_cli.training import loop
from fmri_cli.training.backend import Action, Backend, is_out_of_memory
from fmri_cli.training.cpu import Attempt
from fmri_cli.training.job import Fit, Job, Pause

MAX_SIDE_BY_SIDE = 16  # of the 32 streams that torch has


@dataclass(frozen=True)
class GraphBackend(Backend):
    def capture(self, action: Action, undo: Action) -> Action | None:
        random_state = torch.cuda.get_rng_state()
        action()  # libraries choose kernels and allocate on their first calls
        waits = _waits_for_the_device(action)
        undo()
        torch.cuda.set_rng_state(random_state)
        if waits:
            return None
        if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved() - torch.cuda.memory_allocated():
            torch.cuda.empty_cache()  # the graph needs as much again as the warm-up, in a pool of its own
        # Not `torch.cuda.graph`, which would wait for every other fit and empty the allocator's cache.
        graph = torch.cuda.CUDAGraph()
        gc.disable()  # collecting a finished fit's graph would break this capture
        graph.capture_begin()
        try:
            action()
        finally:
            gc.enable()
            graph.capture_end()
        return graph.replay


def _waits_for_the_device(action: Action) -> bool:
    """No graph can hold such an action. A failed capture would spoil the fit's generator, so ask first."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        action()
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


class _Lane:
    """A fit in progress."""

    def __init__(
        self, index: int, job: Job, inputs: ScanInputs, backend: Backend, stream: torch.cuda.Stream
    ) -> None:
        self.index, self.job, self.stream = index, job, stream
        self.epochs = 0
        self.waiting = False
        self._default = torch.cuda.default_generators[backend.device.index]
        # Graphs that shared a generator would make each fit's dropout depend on its neighbours.
        self._generator = torch.Generator(backend.device).manual_seed(job.seed)
        self._steps = loop.fit(job, inputs, backend)

    def resume(self) -> Pause | Fit | UserError:
        shared = self._default.graphsafe_get_state()
        self._default.graphsafe_set_state(self._generator)
        torch.cuda.set_stream(self.stream)
        try:
            pause = next(self._steps)
        except StopIteration as end:
            return end.value
        except UserError as error:
            return error.with_traceback(None)  # which would keep the fit's memory
        finally:
            self._default.graphsafe_set_state(shared)
        self.waiting = pause is Pause.READ
        self.epochs += pause is Pause.EPOCH
        return pause


def run(jobs: Sequence[Job], inputs: ScanInputs, backend: Backend, advance: Advance) -> Iterator[Attempt]:
    """Yield the fits as they finish. As many run side by side as the GPU's memory holds."""
    queue = deque(enumerate(jobs))
    lanes: list[_Lane] = []
    streams = [torch.cuda.Stream(backend.device) for _ in range(MAX_SIDE_BY_SIDE)]
    limit = len(streams)
    with _on_device(backend.device):
        while queue or lanes:
            if queue and len(lanes) < limit:  # one more each round: the first work while the next is captured
                lanes.append(_Lane(*queue.popleft(), inputs, backend, streams.pop()))
            for lane in list(lanes):
                if lane.waiting and not lane.stream.query():
                    continue
                try:
                    event = lane.resume()
                except RuntimeError as error:
                    if limit == 1 or not is_out_of_memory(error):
                        raise
                    event = None
                if isinstance(event, Pause):
                    advance(lane.job.epoch_share * (event is Pause.EPOCH))
                    continue
                lanes.remove(lane)
                streams.append(lane.stream)
                advance(bool(event) - lane.epochs * lane.job.epoch_share)
                if event:
                    yield lane.index, event
                else:  # it starts again when another has finished
                    queue.appendleft((lane.index, lane.job))
                    limit = max(1, len(lanes))
                if queue:  # a capture cannot reclaim what an ended fit has left in the allocator's cache
                    gc.collect()
                    torch.cuda.empty_cache()


@contextmanager
def _on_device(device: torch.device) -> Iterator[None]:
    torch.cuda.synchronize(device)  # the inputs were made on another stream
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream(device)):
        yield
