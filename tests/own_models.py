"""A folder of the user's own configs, and ways to fill and run it."""

from textwrap import dedent

from tests.helpers import QUICK, SMALL, run

EXAMPLES = ["edge_mlp", "sparse_gnn", "selected_edges"]
IMPORTS = """\
import torch
from torch import nn
"""


def write(folder, code, target="mine.Net", keys=""):
    (folder / "model/mine.py").write_text(IMPORTS + dedent(code))
    (folder / "model/mine.yaml").write_text(f"name: mine\n_target_: {target}\n{keys}")


def run_mine(*overrides):
    return run("model=mine", *SMALL, *QUICK, *overrides)
