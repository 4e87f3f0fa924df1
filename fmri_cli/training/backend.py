"""Where and how a fit's arithmetic runs."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec

import torch

from fmri_cli.core.errors import UserError

Action = Callable[[], None]


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: str = "fp32"
    compile: bool = False

    def autocast(self) -> torch.autocast:
        # A cached cast would be baked into a CUDA graph and never see the next step's weights.
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False)

    @contextmanager
    def inference(self) -> Iterator[None]:
        # Predicting is too small a share of the work to repay compiling the model a second time.
        stance = torch.compiler.set_stance("force_eager") if self.compile else nullcontext()
        with torch.no_grad(), stance, self.autocast():
            yield

    def capture(self, action: Action, undo: Action) -> Action | None:
        """A faster way to repeat `action`, if the device has one. `undo` reverts any trial calls."""
        return None


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    index, found = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= found:
        raise UserError(f"device={name} is not available: torch {torch.__version__} finds {found} GPUs here.")
    return torch.device("cuda", index)


def choose_precision(precision: str, device: torch.device) -> str:
    """`auto` is bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"


def can_compile() -> bool:
    """Compiling for a GPU needs Triton, which needs a C compiler."""
    return find_spec("triton") is not None and shutil.which("gcc") is not None


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only torch's own GPU allocator has a class for it. The driver, cuBLAS and the CPU have words."""
    return any(words in str(error) for words in ("out of memory", "ALLOC_FAILED", "can't allocate memory"))


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
