"""Running on CUDA: one feeder for each GPU, which the pipeline's threads hand their batches to."""
