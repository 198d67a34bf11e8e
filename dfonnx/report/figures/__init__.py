"""Each command's charts and picture cards, as data. The page draws each kind with the template of its name."""
