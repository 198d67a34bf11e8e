"""One module or package for each question that dfonnx answers. None of them writes a run folder."""
