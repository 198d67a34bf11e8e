"""The paper's objective without gradients: climb the vulnerable maps' distance from the seed's."""

import numpy as np

from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.commands.scan.vulnerability import measure_vulnerability

SCAN_SAMPLE = 500


def top_channels(state: SearchState) -> np.ndarray:
    """The last layer's most vulnerable maps. The passes that find them are no queries."""
    study = state.seeds.study
    found = measure_vulnerability(
        study, study.subject.feature_layers, state.seeds.index[:SCAN_SAMPLE], by_operator=False
    )
    return np.argsort(-found.fvs, kind="stable")[: state.settings.top]


class Climb(Strategy):
    contrast = True

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.layers, self.channels = state.seeds.study.subject.feature_layers, top_channels(state)
        self.kept, self.height = np.zeros((len(state.seeds), state.space.size)), np.zeros(len(state.seeds))

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.state.fewest_tries(count)
        # The paper's steps are signed, so they end at the limits too.
        return seeds, self.state.space.to_corners(self.state.step_from(self.kept, seeds, 2.0))

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        height = reply.maps[:, self.channels].mean(axis=1)
        higher = height > self.height[seeds]
        self.kept[seeds[higher]], self.height[seeds[higher]] = points[higher], height[higher]
