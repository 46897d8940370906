"""Sorted copies of large inputs, for lookups by keys that those are not laid out by."""
