"""The one set of rules for CSV and JSON files, which polled sources and `streamer produce` share."""
