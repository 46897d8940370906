"""What keeps a home whole: its copy of the definitions, repair, dumps, erasure and health."""
