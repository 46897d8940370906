"""Random writes, DDL and kills from a seed, and then the one law on every version of every table."""
