"""The table of layer finders."""

from __future__ import annotations

from dfonnx.graph.finders import convolutions, named
from dfonnx.graph.finders.finder import Finder

# Layers are numbered in this order. Convolutions stay first, because users' settings and saved runs hold their numbers.
FINDERS = {
    finder.kind: finder
    for finder in (
        Finder(convolutions.KIND, convolutions.tensors, convolutions.find, feature_rank=10),
        # The user knows the model, so a tensor that they name outranks whatever we find.
        Finder(named.KIND, named.tensors, named.find, feature_rank=100),
    )
}
