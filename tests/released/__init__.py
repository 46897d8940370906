"""Homes that releases have written, which every later release must open whole."""
