"""RobOT's first-order loss (Wang et al. 2021): how much a mutant's loss could still rise nearby.

It is small where a search for failures has converged.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

WHITE = 255  # the network takes grey levels, and RobOT's figures are for pixels from 0 to 1


def first_order_loss(loss: Tensor, images: Tensor, *, keep_graph: bool = False) -> Tensor:
    """The L2 form: the length of each image's gradient. `images` are in grey levels, and require a gradient.

    `loss` holds each image's own loss, or their sum: a mean would divide every value by the batch's size.
    `keep_graph` allows second derivatives.
    """
    import torch

    return WHITE * torch.autograd.grad(loss.sum(), images, create_graph=keep_graph)[0].flatten(1).norm(dim=1)
