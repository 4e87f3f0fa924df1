"""Skip-Vote-Net as one would write it in plain eager PyTorch. It is also the tests' oracle."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, max_pool2d


class Block(nn.Module):
    def __init__(self, inputs, filters):
        super().__init__()
        self.approximation = nn.Conv2d(inputs, filters, 3, padding=1)
        self.detail = nn.Conv2d(inputs, filters, 1)

    def forward(self, image):
        return self.approximation(image).tanh() + self.detail(image).tanh()


class UsualSkipVote(nn.Module):
    def __init__(self, regions, classes, filters, dropout):
        super().__init__()
        self.block1 = Block(1, filters)
        self.block2 = Block(filters, 2 * filters)
        self.block3 = Block(2 * filters, 4 * filters)
        self.block4 = Block(7 * filters, 8 * filters)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(8 * filters * (regions // 12) ** 2, classes)

    def forward(self, connectivity):
        first = self.block1(connectivity.unsqueeze(1))
        second = self.block2(first)
        pooled = torch.cat([max_pool2d(image, 3) for image in (first, second, self.block3(second))], dim=1)
        return self.head(self.dropout(max_pool2d(self.block4(pooled), 4).flatten(1)))

    def copy(self, ours):
        """Take the weights of fmri-run's model."""
        self.load_state_dict({k: ours.state_dict()[k].reshape(v.shape) for k, v in self.state_dict().items()})


def loss_of(model, batch, device):
    images, labels = batch
    return cross_entropy(model(images.to(device)), labels.to(device))
