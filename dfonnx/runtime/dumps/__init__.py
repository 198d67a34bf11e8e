"""A folder of inputs for a device, and of the outputs that came back from it."""
