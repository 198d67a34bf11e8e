"""What every result holds, and the folder in which it is saved."""
