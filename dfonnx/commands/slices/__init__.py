"""Which kinds of image does it get wrong, and does it rely on a shortcut?"""
