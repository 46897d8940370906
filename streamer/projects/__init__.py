"""Projects as code: `streamer.yml` and a folder of SQL files, and making a home agree with them."""
