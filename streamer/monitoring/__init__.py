"""Seeing what happens: health, statistics, the graph, metrics, and taking alerts to those who should hear."""
