"""From change events, which may come twice and out of order, to the change in a table."""
