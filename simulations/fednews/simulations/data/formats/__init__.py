"""The readers of logs other than MIND's, a file for each format."""
