"""The tasks whose answer is a picture: an image, or a depth map."""
