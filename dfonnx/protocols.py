"""What users can bring of their own. Nothing here needs to be inherited from: any object of the right shape serves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

# From a uint8 NHWC batch at the input's size, after mutation, to the model's input.
Preprocess = Callable[["np.ndarray"], Any]
# From the model's input to its outputs: an array or a tensor, or a tuple or a dictionary of them.
ModelFunction = Callable[..., Any]


class Dataset(Protocol):
    """Images that are read one at a time, such as a PyTorch or Hugging Face data set."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any:
        """An image, an (image, label) pair, or a mapping with such entries."""


class Operator(Protocol):
    """A mutation, for `operators=`. It must leave objects where they are."""

    @property
    def name(self) -> str: ...

    def apply(self, image: np.ndarray, severity: float, rng: np.random.Generator, /) -> np.ndarray:
        """The changed image, from 0 to 255. `image` is uint8 [height, width, channel].

        `severity` goes up to 1 under mild bounds and up to 5 under the paper's. Take any noise from `rng`.
        """


@dataclass(frozen=True)
class Pool:
    """The unlabelled inputs as the model sees them. Each field has a row for each input."""

    ids: Sequence[str]
    answers: np.ndarray  # such as the predicted class
    probabilities: np.ndarray  # [input, class], or no column for a task without class scores
    features: np.ndarray  # a point in feature-map space, or no column for a model without maps


class Selector(Protocol):
    """A way to rank inputs, for `select(method=)`."""

    @property
    def name(self) -> str: ...

    def score(self, pool: Pool, /) -> np.ndarray:
        """A number for each input. The highest are selected."""


@dataclass(frozen=True)
class Answers:
    """What a gate saw on the clean images. Each field has a row for each input."""

    ids: Sequence[str]
    candidate: np.ndarray  # such as the predicted class
    baseline: np.ndarray | None
    labels: np.ndarray | None  # None unless every input has one


class GateCheck(Protocol):
    """A threshold, for `gate(checks=)`."""

    @property
    def name(self) -> str: ...

    @property
    def limit(self) -> float: ...

    @property
    def at_least(self) -> bool:
        """Whether the limit is a floor. Otherwise it is a ceiling."""

    def measure(self, answers: Answers, /) -> float: ...
