"""How far each weight moves in a step of training."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

FASTEST, FIRST = 0.04, 0.005  # rates, as shares of a weight's size
MOST_EFFECT = 10.0  # one weight's step moves the loss by at most this many times the mean of the filters'
SIZE_OF_ZEROS = 0.01
MOMENTUM, MEMORY = 0.9, 0.999  # Adam's usual betas
CHECK_EVERY, RETREATS = 4, 3


class RelativeAdam:
    """Adam, with each step in proportion to the size of its weight's filter.

    Folding a batch norm scales each filter by a factor of its own, so that no one absolute step suits them all.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights, self.steps = weights, 0
        self.sizes = [_sizes(weight.detach()) for weight in self.weights]
        self.means, self.squares = ([torch.zeros_like(weight) for weight in self.weights] for _ in range(2))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.steps += 1
        for weight, mean, square in zip(self.weights, self.means, self.squares, strict=True):
            if weight.grad is not None:
                mean.lerp_(weight.grad, 1 - MOMENTUM)
                square.lerp_(weight.grad.square(), 1 - MEMORY)
        slopes = [(square / (1 - MEMORY**self.steps)).sqrt_() for square in self.squares]
        # A size says too little about a bias, or about a filter whose input is large. The gradient tells the rest.
        pairs = list(zip(self.sizes, slopes, strict=True))
        filters = [(size, slope) for size, slope in pairs if size.ndim] or pairs
        effect = sum(float((size * slope).sum()) for size, slope in filters)
        most = MOST_EFFECT * effect / max(1, sum(int(slope.count_nonzero()) for _, slope in filters))
        for weight, mean, size, slope in zip(self.weights, self.means, self.sizes, slopes, strict=True):
            slope += 1e-16
            weight.addcmul_(mean / slope, torch.minimum(size, most / slope), value=-rate / (1 - MOMENTUM**self.steps))


class GivenRate:
    """Plain Adam at the user's rate, which is never overruled."""

    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        self.adam, self.rate = torch.optim.Adam(weights), rate

    def step(self, share: float) -> None:
        self.adam.param_groups[0]["lr"] = self.rate * share
        self.adam.step()

    def review(self, done: int, ends_epoch: bool) -> None:
        pass


class FoundRate:
    """A rate that grows while training does little harm. Where the harm is too great, steps are taken back."""

    def __init__(self, weights: Sequence[Tensor], harm: Callable[[], float], limit: float, steps: int) -> None:
        self.weights, self.harm, self.limit, self.steps = weights, harm, limit, steps
        self.safe = [weight.detach().clone() for weight in weights]
        self.adam, self.rate = RelativeAdam(weights), FIRST

    def step(self, share: float) -> None:
        self.adam.step(self.rate * share)

    @torch.no_grad()
    def review(self, done: int, ends_epoch: bool) -> None:
        """Call this after each step. At the end of an epoch it leaves weights whose harm is within the limit."""
        if done > 2 and done % CHECK_EVERY and not ends_epoch:
            return
        # Half is held back at first, or the first steps would leave no room for the rest.
        allowed = self.limit * (1 + done / self.steps) / 2
        for retreats in range(RETREATS):
            harm = self.harm()
            if harm <= allowed:
                break
            self.rate /= 2
            for weight, safe in zip(self.weights, self.safe, strict=True):
                weight.copy_(safe if retreats == RETREATS - 1 else safe.lerp(weight, 0.5))
        if not retreats:
            self.rate = min(FASTEST, self.rate * (2 if harm < allowed / 4 else 1.25))
        for weight, safe in zip(self.weights, self.safe, strict=True):
            safe.copy_(weight)


def _sizes(weight: Tensor) -> Tensor:
    """The size to expect of each entry, from the root mean squares of its output channel and of its input channel.

    A vector, such as a bias, has one size for all its entries.
    """
    squares, channels = weight.double().square(), [axis for axis, side in enumerate(weight.shape[:2]) if side > 1]
    overall = squares.mean()
    if not overall:
        return torch.tensor(SIZE_OF_ZEROS)
    sizes = overall
    for axis in channels:
        # In a vector an entry near zero says nothing about its channel, and it must be free to change its sign.
        if weight.numel() > weight.shape[axis]:
            sizes = sizes * squares.mean([other for other in range(weight.ndim) if other != axis], True) / overall
    return sizes.sqrt().float()
