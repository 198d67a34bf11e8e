"""What turns a model's input into its outputs: ONNX Runtime, or a function of the user's."""
