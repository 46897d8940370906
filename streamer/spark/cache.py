"""The folder for what is downloaded once and shared by every home."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("STREAMER_CACHE") or platformdirs.user_cache_dir("streamer")).absolute()
