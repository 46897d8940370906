"""What users state, and its checks: names, schedules, options, sources and settings."""
