"""Frontiers: how far each table has applied its sources, and how far each streaming query has read them.

A table's frontier is part of its Delta commit, so `delta` has all reading and writing of Delta tables.
"""
