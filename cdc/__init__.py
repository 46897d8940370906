"""Change data capture: Delta change feeds as one stream, and Debezium topics in and out.

A *mirror* is a Delta table that follows a Kafka topic. `kafka` reads the topic, `messages` decodes it into change
events, and `mirroring` works out what those do to the mirror. `envelopes` encodes changes for publishing.
"""
