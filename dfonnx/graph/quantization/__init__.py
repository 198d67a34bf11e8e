"""The parts of a QDQ graph, and edits of them."""
