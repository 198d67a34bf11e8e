"""A result as words and pictures: for the terminal, HTML and Markdown. Nothing here knows a command."""
