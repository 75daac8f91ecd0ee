"""Score files on a server, a piece at a time, as Batch Transform does."""
