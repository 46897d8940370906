"""Seeing what happens: statuses, health checks, statistics, query plans, the graph, metrics and alert delivery."""
