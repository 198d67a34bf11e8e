"""Each command's finding in plain words and tables, which the terminal, the HTML and the Markdown all show."""
