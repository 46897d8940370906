"""Seeing what happens: health, the graph, metrics, and taking alerts to those who should hear."""
