"""A differentiable view of an ONNX graph, in PyTorch. Importing its modules needs the repair extra."""
