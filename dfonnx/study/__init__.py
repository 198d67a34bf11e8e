"""What every command on a model shares: opening it with its data, running it, and concluding."""
