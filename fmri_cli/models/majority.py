"""The floor: everybody gets the class shares of the training people."""

import torch
from torch import Tensor

from fmri_cli.features.scans import TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History


class Majority(Estimator):
    inputs = ("frames",)  # only for the size of the batch
    log_shares: Tensor

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.register_buffer("log_shares", torch.zeros(shapes.classes))

    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        sizes = train.labels_of_people(labels).bincount(minlength=len(self.log_shares))
        self.log_shares.copy_((sizes / sizes.sum()).log())
        return History()

    def forward(self, frames: Tensor) -> Tensor:
        return self.log_shares.expand(len(frames), -1)
