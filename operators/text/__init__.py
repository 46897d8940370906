"""What is found or changed in a query's text, with no operator tree. So it serves a table that is FULL too."""
