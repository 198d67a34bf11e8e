"""Reading and rewriting ONNX graphs. Every pass returns a new model and leaves its argument unchanged."""
