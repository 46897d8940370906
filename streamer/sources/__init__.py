"""Sources that are not Delta tables. Each lands in one, its mirror, which stream tables read like any other."""
