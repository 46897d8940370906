"""The application that `streamer submit` gives to spark-submit. Python searches its folder, so it is alone there."""

from streamer.cli import main

main()
