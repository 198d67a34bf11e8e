"""Which feature maps are vulnerable, and to what?"""
