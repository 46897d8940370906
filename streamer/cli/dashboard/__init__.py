"""`streamer top`: the home on one screen, with keys to steer it."""
