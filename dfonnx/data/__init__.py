"""Reading images, labels and class names as people keep them."""
