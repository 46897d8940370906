"""What one process is set to: its arguments, its environment and its `streamer.yml`."""
