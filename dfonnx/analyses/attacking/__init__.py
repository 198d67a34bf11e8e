"""Can one map be driven to break a prediction?"""
