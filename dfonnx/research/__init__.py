"""Published baselines, one file each. Only the tables in options/techniques.py name them."""
