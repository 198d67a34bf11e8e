"""The table of layer finders."""

from __future__ import annotations

from dfonnx.graph.finders import blocks, convolutions, heads, named
from dfonnx.graph.finders.finder import Finder

# Layers are numbered in this order. A new kind goes last, because users' settings and saved runs hold the numbers.
FINDERS = {
    finder.kind: finder
    for finder in (
        Finder(convolutions.KIND, convolutions.tensors, convolutions.find, feature_rank=10),
        # The user knows the model, so a tensor that they name outranks whatever we find.
        Finder(named.KIND, named.tensors, named.find, feature_rank=100),
        Finder(blocks.KIND, blocks.tensors, blocks.find, feature_rank=10),
        Finder(heads.KIND, heads.tensors, heads.find, feature_rank=None),
    )
}
