"""Taking tables from their frontiers to a cut. The stream, the timer and a manual refresh all come through here."""
