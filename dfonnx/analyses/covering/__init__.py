"""How much of the model does a test set exercise?"""
