"""Run the benchmarks and print each figure as it is measured."""

import argparse
import importlib
import os
import pkgutil
import tempfile
from pathlib import Path

import torch

import benchmarks
from benchmarks.harness import Bench
from fmri_cli.core.errors import UserError
from fmri_cli.core.parallel import cores
from fmri_cli.training.backend import choose_device, describe

BENCHMARKS = {
    name: function
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if module.name != "__main__"
    for name, function in getattr(
        importlib.import_module(f"benchmarks.{module.name}"), "BENCHMARKS", {}
    ).items()
}


def main():
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # as the command sets it
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"beginnings of: {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--full", action="store_true", help="the long runs; they resume from outputs/bench")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    arguments = parser.parse_args()
    chosen = [name for name in BENCHMARKS if name.startswith(tuple(arguments.names) or "")]
    if not chosen:
        parser.error(f"no benchmark begins with {' or '.join(arguments.names)}")
    device = choose_device(arguments.device)
    print(f"{describe(device)}, {cores()} cores, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/inductor"  # compile times are first-time ones
        bench = Bench(Path("outputs/bench"), Path(scratch), device.type, arguments.full)
        for name in chosen:
            for what, figure in BENCHMARKS[name](bench):
                print(f"{name:<26}{what:<48}{figure}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(f"{error}\nThe benchmarks download nothing: see docs/performance.md.") from None
