"""Reaching Kafka: one set of options for both Spark and kafka-python, and ranges of a topic."""
