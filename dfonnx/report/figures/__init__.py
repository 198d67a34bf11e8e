"""Each command's charts and picture cards, as data. The script draws cards, and a template each other kind."""
