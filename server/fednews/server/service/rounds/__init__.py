"""Rounds of training and windows of trending, as they open and close in real time."""
