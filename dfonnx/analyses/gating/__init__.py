"""May this model ship?"""
