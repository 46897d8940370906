"""Repair, dumps and erasure."""
