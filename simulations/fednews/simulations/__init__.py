"""Data sets, batched virtual clients, metrics and the command line."""
