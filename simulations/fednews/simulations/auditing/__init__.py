"""The attacks behind `fednews audit`, one file for each way to aggregate."""
