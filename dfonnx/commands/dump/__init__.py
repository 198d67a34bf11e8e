"""Which exact inputs should my device run?"""
