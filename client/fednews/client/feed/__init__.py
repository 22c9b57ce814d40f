"""Ranking on the device: the catalogue, the model and the reader's history."""
