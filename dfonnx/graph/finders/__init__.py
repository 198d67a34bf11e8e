"""One file for each kind of layer. `table` lists them."""
