"""What users do to stream tables, other than refresh them: create, alter, rename, drop, verify and read changes."""
