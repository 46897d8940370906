"""Changes out: a table's own as rows or as messages, and a file's as messages."""
