"""Streamer's own reads and writes of Delta tables against Delta's, on seeded random tables."""
