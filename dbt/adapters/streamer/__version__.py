from streamer.release import VERSION as version

__all__ = ["version"]
