"""Has the data changed, how well does the model do on it, and can realigning its maps help?"""
