"""Which inputs should be labelled first?"""
