"""Which small, harmless changes break the model?"""
