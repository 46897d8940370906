"""Which tables are refreshed, when, to which cut and in what order. All of it is pure: the caller gives the time."""
