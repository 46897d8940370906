"""Making, changing and dropping stream tables."""
