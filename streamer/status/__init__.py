"""How things stand, from the catalog alone."""
