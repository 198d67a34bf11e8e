"""A whole measure in one file: the share of images whose label is among the two highest scores."""

import numpy as np

from dfonnx.measures.metric import Metric


class TopTwo(Metric):
    def __init__(self, task):
        pass

    def update(self, predictions, expected):
        hits = (np.argsort(predictions.rows)[:, -2:] == expected[:, None]).any(axis=1)
        return np.column_stack([hits, np.ones(len(hits))])

    def compute(self, rows):
        hits, images = rows.sum(axis=0)
        return float(hits / images) if images else None
