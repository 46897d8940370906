"""Where dbt looks for the adapter of a profile with `type: streamer`."""

from streamer.dbt.adapter import PLUGIN as Plugin

__all__ = ["Plugin"]
