"""What users state, and its checks: names, schedules, options, sources, settings and SQL statements."""
