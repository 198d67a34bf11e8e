"""Where two graphs differ in their nodes, and undoing that."""
