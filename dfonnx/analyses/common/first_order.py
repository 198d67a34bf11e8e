"""RobOT's first-order loss (Wang et al. 2021): how much a mutant's loss could still rise nearby.

It is small where a search for failures has converged.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

WHITE = 255  # the network takes grey levels, and RobOT's figures are for pixels from 0 to 1


def first_order_loss(
    loss: Tensor, images: Tensor, *, ball: tuple[Tensor, float] | None = None, keep_graph: bool = False
) -> Tensor:
    """One value for each of `images`, which are in grey levels and require a gradient.

    `loss` holds each image's own loss, or their sum: a mean would divide every value by the batch's size. With g its
    gradient for pixels from 0 to 1, the L2 form is |g|₂. The L-infinity form is ε|g|₁ - g·(image - source), and `ball`
    asks for it: the source images in grey levels, and ε from 0 to 1. `keep_graph` allows second derivatives.
    """
    import torch

    slopes = WHITE * torch.autograd.grad(loss.sum(), images, create_graph=keep_graph)[0].flatten(1)
    if ball is None:
        return slopes.norm(dim=1)
    sources, epsilon = ball
    changes = ((images if keep_graph else images.detach()) - sources).flatten(1) / WHITE
    return (epsilon * slopes.abs() - slopes * changes).sum(1)
